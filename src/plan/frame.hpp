#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tilemul/problem.hpp"

namespace tilemul {

void check_size(Index size);

/// Checks a problem, and fills in its optional types.
Problem resolved(Problem problem);

/// A product seen as out = S·D, whichever way it was written: dense_sparse is that with every view
/// transposed. Rows are the output's side and columns the summed side; a *line* is a block row or
/// column. For the sampled product they are the pattern's own rows and columns.
struct Frame {
  /// Whether S is the transpose of what is stored.
  bool by_columns = false;
  /// Whether row-major operands appear transposed.
  bool dense_transposed = false;
  Shape shape;
  Shape block;
  Shape grid;
  Index groups = 1;
  Index num_blocks = 0;
  DType dtype = DType::float32;
  /// The share of blocks whose input line was used just before, as in a banded matrix: estimated
  /// from a sample of the stored rows.
  double locality = 0;
  /// For 1×1 blocks, the share of them that lie in a run of three or more across the output lines,
  /// from a sample too.
  double stacking = 0;
};

Frame frame_of(const Problem& problem);

/// How many blocks back counts as "just before": about as many rows of a panel as L1 holds.
constexpr Index recent_blocks(Index block_cols) { return std::max<Index>(1, 160 / block_cols); }

/// For each stored block, its output line, numbered group after group, and its input line, numbered
/// within the group.
struct BlockLines {
  std::vector<std::int32_t> output;
  std::vector<std::int32_t> input;
};

BlockLines lines_of(const Problem& problem);

/// Whether the block of a sampled product at these lines of its group has an element in the
/// triangle.
constexpr bool reaches_triangle(Keep keep, Shape block, Index row_line, Index col_line) {
  if (keep == Keep::lower) return col_line * block.cols < (row_line + 1) * block.rows;
  if (keep == Keep::upper) return row_line * block.rows < (col_line + 1) * block.cols;
  return true;
}

}  // namespace tilemul
