// Patterns that are made by a rule: at random, and those of attention.

#include "tilemul/patterns.hpp"

#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "matrix/pattern_builder.hpp"
#include "matrix/support.hpp"

namespace tilemul {
namespace {

// Draws `count` different numbers below `limit`, in ascending order. They are the same on every
// platform: the standard fixes the engine's output but not that of its distributions, so this uses
// the engine's bits directly.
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

// The whole blocks that cover a rule. describe(first, last, add) must call add(first key, last key)
// for each range of keys that the queries from `first` to `last` see. Both ends must ascend from
// call to call.
template <class Describe>
Pattern covering(Index length, Shape block, const Describe& describe) {
  const Shape grid = checked_grid({length, length}, block);
  const auto for_each_run = [&](const auto& body) {
    for (Index row = 0; row < grid.rows; ++row) {
      Index done = 0;
      describe(row * block.rows, std::min(length, (row + 1) * block.rows) - 1,
               [&](Index first, Index last) {
                 first = std::max<Index>(first, 0);
                 last = std::min(last, length - 1);
                 if (first > last) return;
                 const Index begin = std::max(done, first / block.cols);
                 done = last / block.cols + 1;
                 body(row, begin, done);
               });
    }
  };
  // The blocks are counted first, so that a pattern too large for memory is refused at once.
  std::vector<Index> indptr(grid.rows + 1);
  for_each_run([&](Index row, Index begin, Index end) { indptr[row + 1] += end - begin; });
  std::partial_sum(indptr.begin(), indptr.end(), indptr.begin());
  std::vector<std::int32_t> indices;
  indices.reserve(indptr.back());
  for_each_run([&](Index /*row*/, Index begin, Index end) {
    for (Index col = begin; col < end; ++col) indices.push_back(static_cast<std::int32_t>(col));
  });
  return Pattern::from_bsr(std::move(indptr), std::move(indices), block, {length, length});
}

// Masks blocks so that each query sees only the range keys_of(query). The rule must be one by which
// a block is whole whenever its first and last rows are.
template <class KeysOf>
Pattern cut_to_ranges(const Pattern& blocks, const KeysOf& keys_of) {
  return rebuilt(blocks, [&](PatternBuilder& builder, Index column, const BlockPlace& place) {
    const auto sees_all = [&](Index row) {
      const Range keys = keys_of(place.row + row);
      return keys.begin <= place.col && place.col + place.extent.cols <= keys.end;
    };
    if (sees_all(0) && sees_all(place.extent.rows - 1)) return builder.add_whole(column);
    builder.add(column, [&](Index row, Index col, Index count) {
      return bits_in(keys_of(place.row + row), place.col + col, count);
    });
  });
}

}  // namespace

Pattern Pattern::random(Shape shape, Shape block, double density, std::uint64_t seed,
                        std::optional<Index> groups) {
  const Shape grid = checked_grid(shape, block, groups);
  check_between("density", density, 0, 1);
  const Index places = grid.area();
  const Index count = std::min<Index>(places, std::llround(density * real(places)));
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

namespace patterns {

Pattern window(Index length, Shape block, Window reach, Cover cover) {
  check_not_negative("before", reach.before);
  check_not_negative("after", reach.after);
  reach = {std::min(reach.before, length), std::min(reach.after, length)};
  Pattern blocks = covering(length, block, [&](Index first, Index last, const auto& add) {
    add(first - reach.before, last + reach.after);
  });
  if (cover == Cover::whole) return blocks;
  return cut_to_ranges(blocks, [&](Index query) {
    return Range{query - reach.before, query + reach.after + 1};
  });
}

Pattern causal(Index length, Shape block) {
  return window(length, block, {.after = 0}, Cover::exact);
}

Pattern global_tokens(Index length, Shape block, Index count, Cover cover) {
  check_not_negative("the number of global tokens", count);
  const auto keys_of = [&](Index query) { return Range{0, query < count ? length : count}; };
  Pattern blocks = covering(length, block, [&](Index first, Index /*last*/, const auto& add) {
    add(0, keys_of(first).end - 1);
  });
  return cover == Cover::whole ? blocks : cut_to_ranges(blocks, keys_of);
}

Pattern strided(Index length, Shape block, Index stride, Cover cover) {
  check_between("stride", stride, 1, kMaxSide);
  Pattern blocks = covering(length, block, [&](Index first, Index last, const auto& add) {
    if (stride <= last - first + 1) return add(0, length);
    for (Index key = first % stride - stride; key < length; key += stride) {
      add(key, key + last - first);
    }
  });
  if (cover == Cover::whole) return blocks;
  return rebuilt(blocks, [&](PatternBuilder& builder, Index column, const BlockPlace& place) {
    builder.add(column, [&](Index row, Index col, Index count) {
      const Index distance = place.row + row - place.col - col;
      Word bits = 0;
      for (Index at = distance - floor_div(distance, stride) * stride; at < count; at += stride)
        bits |= Word{1} << at;
      return bits;
    });
  });
}

Pattern bigbird(Index length, Shape block, const BigBirdOptions& options) {
  check_not_negative("window", options.window.value_or(0));
  check_not_negative("random_blocks", options.random_blocks);
  const Index reach = options.window.value_or(block.cols);
  const Pattern fixed =
      window(length, block, {reach, reach}, options.cover) |
      global_tokens(length, block, options.global_tokens.value_or(block.cols), options.cover);
  std::mt19937_64 engine(options.seed);
  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  for (Index row = 0; row < fixed.grid().rows; ++row) {
    const auto taken = columns_of(fixed, row);
    const Index free = fixed.grid().cols - std::ssize(taken);
    Index passed = 0;
    for (const Index rank : draw_distinct(std::min(options.random_blocks, free), free, engine)) {
      while (passed < std::ssize(taken) && taken[passed] <= rank + passed) ++passed;
      indices.push_back(static_cast<std::int32_t>(rank + passed));
    }
    indptr.push_back(std::ssize(indices));
  }
  return fixed | Pattern::from_bsr(std::move(indptr), std::move(indices), block, {length, length});
}

}  // namespace patterns
}  // namespace tilemul
