#include "tilemul/schedule.hpp"

#include "schedule/boundary.hpp"

namespace tilemul {

Range Schedule::extent(Range pieces, Index size) const {
  const auto scaled = [&](Index number) {
    return scaled_boundary(number == 0 ? kFirstBoundary : boundaries[number], boundaries.back(),
                           size, grain);
  };
  return {scaled(pieces.begin), scaled(pieces.end)};
}

}  // namespace tilemul
