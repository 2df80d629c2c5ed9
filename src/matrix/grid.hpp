#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "tilemul/pattern.hpp"

namespace tilemul {

void check_block(Shape block);

/// The number of block rows and columns that cover `shape`; an error beyond the library's limits.
Shape checked_grid(Shape shape, Shape block, std::optional<Index> groups = {});

/// [batch..., num_blocks, block rows, block cols]
Dims values_shape(Dims batch, const Pattern& pattern);

/// "64x96 in 8x8 blocks, 2 groups", for messages.
std::string describe(const Pattern& pattern);

/// Refuses patterns that differ in shape, block or groups.
void check_same_grid(const Pattern& a, const Pattern& b);

/// The block columns of a block row, which is numbered group after group.
inline std::span<const std::int32_t> columns_of(const Pattern& pattern, Index row) {
  return pattern.indices().first(pattern.indptr()[row + 1]).subspan(pattern.indptr()[row]);
}

/// The most blocks that any block row has.
Index longest_row(std::span<const Index> indptr);

/// Where a stored block lies.
struct BlockPlace {
  Index number;
  Index group;
  /// The position of the block's first element, within its group.
  Index row;
  Index col;
  /// The block's shape, without any padding past the matrix's edge.
  Shape extent;
};

template <class Function>
void for_each_block(const Pattern& pattern, const Function& function) {
  const Shape shape = pattern.shape();
  const Shape block = pattern.block();
  const Index grid_rows = pattern.grid().rows;
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  for (Index block_row = 0; block_row + 1 < std::ssize(indptr); ++block_row) {
    if (indptr[block_row] == indptr[block_row + 1]) continue;
    const Index group = block_row / grid_rows;
    const Index row = block_row % grid_rows * block.rows;
    for (Index number = indptr[block_row]; number < indptr[block_row + 1]; ++number) {
      const Index col = indices[number] * block.cols;
      const Shape extent{std::min(block.rows, shape.rows - row),
                         std::min(block.cols, shape.cols - col)};
      function(BlockPlace{number, group, row, col, extent});
    }
  }
}

}  // namespace tilemul
