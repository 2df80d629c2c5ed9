#include "matrix/grid.hpp"

#include "matrix/support.hpp"

namespace tilemul {

void check_block(Shape block) {
  if (std::min(block.rows, block.cols) < 1 || std::max(block.rows, block.cols) > kMaxBlockSide) {
    fail<ShapeError>("block is ", block, "; each side must be from 1 to ", kMaxBlockSide);
  }
}

Shape checked_grid(Shape shape, Shape block, std::optional<Index> groups) {
  check_block(block);
  if (std::min(shape.rows, shape.cols) < 0 || std::max(shape.rows, shape.cols) > kMaxSide) {
    fail<ShapeError>("shape is ", shape, "; each side must be from 0 to ", kMaxSide);
  }
  const Shape grid{ceil_div(shape.rows, block.rows), ceil_div(shape.cols, block.cols)};
  const Index longest = std::max({grid.rows, grid.cols, Index{1}});
  if (longest > kMaxBlocksPerSide) {
    fail<ShapeError>("shape ", shape, " in ", block, " blocks has ", longest,
                     " blocks along a side; the limit is ", kMaxBlocksPerSide);
  }
  if (groups && (*groups < 1 || *groups > kMaxSide / longest)) {
    fail<ShapeError>("groups is ", *groups, "; for this shape it must be from 1 to ",
                     kMaxSide / longest);
  }
  return grid;
}

Dims values_shape(Dims batch, const Pattern& pattern) {
  for (const Index extent : {pattern.num_blocks(), pattern.block().rows, pattern.block().cols}) {
    batch.push_back(extent);
  }
  return batch;
}

std::string describe(const Pattern& pattern) {
  return concat(pattern.shape(), " in ", pattern.block(), " blocks",
                pattern.groups() ? concat(", ", pattern.num_masks(), " groups") : "",
                pattern.masks().empty() ? "" : concat(", masked to ", pattern.nnz(), " elements"));
}

void check_same_grid(const Pattern& a, const Pattern& b) {
  if (a.shape() != b.shape() || a.block() != b.block() || a.groups() != b.groups()) {
    fail<PatternError>("the patterns must have the same shape, block and groups, but one is ",
                       describe(a), " and the other ", describe(b));
  }
}

Index longest_row(std::span<const Index> indptr) {
  Index most = 0;
  for (std::size_t row = 1; row < indptr.size(); ++row)
    most = std::max(most, indptr[row] - indptr[row - 1]);
  return most;
}

}  // namespace tilemul
