#pragma once

#include <cstddef>
#include <cstdint>

#include "tilemul/types.hpp"

namespace tilemul::cpu {

/// A block of A, and the numbers of the blocks of B that it multiplies.
struct SpgemmRun {
  const std::byte* a;
  Range b;
};

/// For each block of each run, in order: sums[slots[its column − origin]] += a · block.
struct SpgemmArgs {
  const SpgemmRun* runs;
  Index count;
  const std::byte* b_values;
  const std::int32_t* b_indices;
  const std::int32_t* slots;
  Index origin;
  /// Blocks whose rows are sums_width() elements apart.
  std::byte* sums;
  /// A's blocks are rows × depth, and B's depth × cols.
  int rows;
  int depth;
  int cols;
  bool is_complex;
};

/// Small squares have a kernel that keeps A's block in registers, in vectors just wide enough.
[[gnu::always_inline]] constexpr bool is_small_square(const SpgemmArgs& args) {
  return !args.is_complex && args.rows == args.depth && args.rows == args.cols && args.rows >= 2 &&
         args.rows <= 4;
}

/// Rows of sums are whole vectors, since a load stalls on a store that it only partly overlaps.
[[gnu::always_inline]] constexpr int sums_width(const SpgemmArgs& args, int lanes) {
  const int step = !is_small_square(args) ? lanes : args.cols == 2 ? 2 : 4;
  return (args.cols + step - 1) / step * step;
}

}  // namespace tilemul::cpu
