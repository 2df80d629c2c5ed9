#include <bit>
#include <cmath>
#include <numeric>

#include "matrix/draw.hpp"
#include "matrix/grid.hpp"
#include "matrix/support.hpp"

namespace tilemul {

// The standard fixes the engine's output but not its distributions', so the bits are used directly.
std::vector<Index> draw_distinct(Index count, Index limit, std::mt19937_64& engine) {
  const std::uint64_t bits = std::bit_ceil(static_cast<std::uint64_t>(limit)) - 1;
  std::vector<Index> drawn;
  drawn.reserve(count);
  while (std::ssize(drawn) < count) {
    const Index sorted = std::ssize(drawn);
    while (std::ssize(drawn) < count) {
      const auto number = static_cast<Index>(engine() & bits);
      if (number < limit) drawn.push_back(number);
    }
    std::sort(drawn.begin() + sorted, drawn.end());
    std::inplace_merge(drawn.begin(), drawn.begin() + sorted, drawn.end());
    drawn.erase(std::unique(drawn.begin(), drawn.end()), drawn.end());
  }
  return drawn;
}

Pattern Pattern::random(Shape shape, Shape block, double density, std::uint64_t seed,
                        std::optional<Index> groups) {
  const Shape grid = checked_grid(shape, block, groups);
  check_between("density", density, 0, 1);
  const Index places = grid.area();
  const Index count = std::min<Index>(places, std::llround(density * static_cast<double>(places)));
  const Index masks = groups.value_or(1);

  std::vector<std::int32_t> indices;
  indices.reserve(masks * count);
  std::vector<Index> indptr(masks * grid.rows + 1);
  std::mt19937_64 engine(seed);
  for (Index group = 0; group < masks; ++group) {
    const auto store = [&](Index place) {
      ++indptr[group * grid.rows + place / grid.cols + 1];
      indices.push_back(static_cast<std::int32_t>(place % grid.cols));
    };
    if (count <= places / 2) {
      for (const Index place : draw_distinct(count, places, engine)) store(place);
      continue;
    }
    // Drawing the absent blocks instead keeps collisions rare.
    Index place = 0;
    for (const Index absent : draw_distinct(places - count, places, engine)) {
      while (place < absent) store(place++);
      ++place;
    }
    while (place < places) store(place++);
  }
  std::partial_sum(indptr.begin(), indptr.end(), indptr.begin());
  return from_bsr(std::move(indptr), std::move(indices), block, shape, groups);
}

}  // namespace tilemul
