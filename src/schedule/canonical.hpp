#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tilemul/problem.hpp"

namespace tilemul {

void check_size(Index size);

/// Rounds a size to one whose plan is about as good, so that similar sizes share a plan. Classes
/// are finer for small sizes, which decide the kernel and the split between threads. Larger sizes
/// only add panels.
Index size_class(Index size);

/// Refuses a complex output for real operands, and a real output for complex ones.
void check_out_dtype(DType operands, DType out);

/// Checks a problem, and fills in its optional types.
Problem resolved(Problem problem);

/// A product seen as out = S·D, whichever way it was written: dense_sparse becomes that form when
/// every view is transposed. The rows of S belong to the output, and its columns are summed over.
/// For the sampled product, rows and columns are the pattern's own.
struct CanonicalProblem {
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
  /// The share of blocks whose block column was used just before, as in a banded matrix. It is
  /// estimated from a sample of the stored blocks.
  double locality = 0;
  /// For 1×1 blocks, the share of them that lie in a run of three or more down a column. It is
  /// estimated from a sample too.
  double supernode_share = 0;
};

CanonicalProblem canonical_form(const Problem& problem);

/// How many blocks back counts as "just before": about as many rows of a panel as L1 holds.
constexpr Index recent_blocks(Index block_cols) { return std::max<Index>(1, 160 / block_cols); }

/// For each stored block, its block row, numbered group after group, and its block column, numbered
/// within the group.
struct BlockCoordinates {
  std::vector<std::int32_t> output;
  std::vector<std::int32_t> input;
};

BlockCoordinates coordinates_of(const Problem& problem);

/// Whether a sampled product's block has any element in the triangle `keep`. Its row and column
/// count within its group.
constexpr bool reaches_triangle(Keep keep, Shape block, Index block_row, Index block_col) {
  if (keep == Keep::lower) return block_col * block.cols < (block_row + 1) * block.rows;
  if (keep == Keep::upper) return block_row * block.rows < (block_col + 1) * block.cols;
  return true;
}

}  // namespace tilemul
