#include "tilemul/schedule.hpp"

#include <algorithm>

namespace tilemul {

Range Schedule::extent(Range pieces, Index size) const {
  const Index planned = boundaries.back();
  const auto scaled = [&](Index boundary) -> Index {
    if (boundary == 0) return 0;
    if (boundaries[boundary] == planned) return size;
    // Split so that no product passes 2^62.
    const Index exact =
        boundaries[boundary] * (size / planned) + boundaries[boundary] * (size % planned) / planned;
    return std::min(size, (exact + grain / 2) / grain * grain);
  };
  return {scaled(pieces.begin), scaled(pieces.end)};
}

}  // namespace tilemul
