#pragma once

// Operands as the executors take them: checked, broadcast, and turned into the plan's canonical
// form.

#include "matrix/matrix_ref.hpp"
#include "matrix/support.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

/// A batch of lists of matrices: the groups of a dense operand, or the blocks of a sparse one.
template <class Byte>
struct StridedBatch {
  BasicMatrixRef<Byte> first;
  Index stride;
  Dims batch_strides;

  [[nodiscard]] BasicMatrixRef<Byte> at(const Dims& batch, Index matrix, Index position) const {
    return first.shifted(strided_offset(matrix, batch, batch_strides) + position * stride);
  }
};

/// An Epilogue whose bias is a matrix of the output's shape, with zero strides where it repeats.
struct EpilogueArgs {
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  ConstMatrixRef bias{};

  [[nodiscard]] bool is_identity() const {
    return alpha == 1 && beta == 0 && activation == Activation::none && bias.data == nullptr;
  }
  [[nodiscard]] EpilogueArgs at(Index row, Index col) const {
    return {alpha, beta, activation, bias.data == nullptr ? bias : bias.at(row, col)};
  }
};

/// One run of out = lhs·rhs. In S·D, `lhs` holds the blocks of S in their stored orientation. In a
/// sampled product, `out` holds the blocks.
struct ProductCall {
  int device;
  Dims batch;
  /// The columns of `rhs` and `out`; or a sampled product's inner dimension.
  Index size;
  StridedBatch<const std::byte> lhs;
  StridedBatch<const std::byte> rhs;
  StridedBatch<std::byte> out;
  EpilogueArgs epilogue;
  /// Whether `lhs` came from Executor::pack.
  bool packed = false;
  /// Whether absent elements are known to be zero in `lhs`.
  bool zero_fill = false;
  /// Whether a sampled product's batch adds up into a single `out`.
  bool sum_batch = false;
  /// For int8, the scale of each stored row.
  const float* scales = nullptr;
};

}  // namespace tilemul
