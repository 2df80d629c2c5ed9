#pragma once

#include <optional>
#include <vector>

#include "tilemul/entries.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// How a matrix is going to be used.
struct Workload {
  /// The type of the values.
  DType dtype = DType::float64;
  /// The product's free dimension, such as the columns of the dense operand. If unset, the choice
  /// weighs a vector against 128 columns. They count equally in float64 and the complex types,
  /// which solvers use. In the other types, which neural networks use, the 128 columns count most.
  std::optional<Index> size{};
  /// The machine that will run the products.
  Target target = Target::cpu();
};

/// One possible block shape for a matrix, and what it would cost.
struct BlockCandidate {
  Shape block;
  Index num_blocks = 0;
  /// The share of the stored elements that are entries of the matrix. The rest only fill up blocks.
  double fill = 1;
  /// The estimated time of a product. It has no unit, and serves only to compare candidates.
  double estimated_time = 0;
};

/// Evaluates square blocks with sides of 1, 2, 3, 4, 6, 8, 16, 32 and 64, except those that would
/// exceed kMaxBlocksPerSide. If the matrix has far more rows or columns than entries, only
/// candidates that take little memory are listed.
std::vector<BlockCandidate> block_candidates(const Entries& entries, const Workload& workload = {});

/// The block with the lowest estimated time. For a million entries or more it may examine only a
/// sample, so in a near tie it can differ from the best of block_candidates().
Shape choose_block(const Entries& entries, const Workload& workload = {});

}  // namespace tilemul
