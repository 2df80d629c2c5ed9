#pragma once

// What an instruction set does besides the sparse products: copies, the epilogue, and the steps of
// softmax and attention. The portable code sees only plain data and function pointers.

#include <cstddef>
#include <cstdint>

#include "matrix/masks.hpp"
#include "matrix/matrix_ref.hpp"

namespace tilemul::cpu {

/// out = activation(alpha·sums + beta·old + bias) on contiguous elements; old and bias may be null.
struct EpilogueKernelArgs {
  const std::byte* sums;
  const std::byte* old;
  const std::byte* bias;
  std::byte* out;
  Index count;
  double alpha;
  double beta;
  Activation activation;
};

/// out = or += lhs·rhs. Strides are in bytes; rows of `rhs` and `out` are whole vectors.
struct DenseArgs {
  const std::byte* lhs;
  Index lhs_row_stride;
  Index lhs_depth_stride;
  int rows;
  Index depth;
  const std::byte* rhs;
  Index rhs_stride;
  int vectors;
  std::byte* out;
  Index out_stride;
  bool accumulate;
};

/// Adds a product without its hidden terms, which are those whose score is −∞. The scores lie as
/// one of the operands does.
struct VisibleArgs {
  DenseArgs product;
  const std::byte* scores;
  bool lie_as_rhs;
};

/// Rows of whole vectors, `stride` bytes apart.
struct Panel {
  std::byte* data;
  Index stride;
  Index rows;
  int vectors;
};

/// One step of a streaming softmax. Scores become e^(score − new maximum), the running maxima and
/// totals take them in, and `factors` says by how much earlier weights shrink. There is one
/// contiguous row of scores, or a column for each lane of `vectors`, and at least one key.
struct AbsorbArgs {
  std::byte* scores;
  Index keys;
  std::byte* maxima;
  std::byte* totals;
  std::byte* factors;
  Index stride = 0;
  int vectors = 0;
};

/// Scores become weights, e^(score − shift − log_total), and the weights' `gradients`, which lie as
/// they do, those of the scores. `means` has each column's weighted mean of its gradients.
struct GradientArgs {
  Panel scores;
  std::byte* gradients;
  const std::byte* shifts;
  const std::byte* log_totals;
  const std::byte* means;
};

/// Some blocks of a pattern that has masks, by their numbers.
struct MaskedBlocks {
  Masks masks;
  const Index* places;
  Index count;
};

/// 64 contiguous values, and which of them are present.
struct MaskedRun {
  Index first;
  Word present;
};

/// A bias or a score of −∞ hides even a NaN, and so does a weight of zero in `differentiate_row`.
struct SoftmaxKernels {
  void (*absorb_row)(const AbsorbArgs& args);
  void (*absorb_columns)(const AbsorbArgs& args);
  void (*scale_columns)(const Panel& panel, const std::byte* factors);
  /// `bias` lies as the scores do.
  void (*add_bias)(const Panel& scores, const std::byte* bias);
  void (*differentiate_row)(const std::byte* weights, std::byte* gradients, Index count);
  void (*differentiate_columns)(const GradientArgs& args);
  bool (*is_finite)(const Panel& panel);
  /// Sums in the order of `multiply_dense`, so that finite operands give the same bits.
  void (*multiply_visible)(const VisibleArgs& args);
};

/// For one instruction set and one type of sums.
struct Primitives {
  int vector_bytes;
  int vector_registers;
  /// Converts, transposes or broadcasts, as the types and strides say.
  void (*copy)(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols);
  /// Row i of `to` becomes row places[i] of `from`. Rows are contiguous.
  void (*gather)(const ConstMatrixRef& from, const Index* places, const MatrixRef& to, Index rows,
                 Index cols);
  /// Copies sums past the caches, or returns false if the target or the instruction set rules that
  /// out. Other threads see them only after a sequentially consistent fence.
  bool (*stream)(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols);
  void (*apply_epilogue)(const EpilogueKernelArgs& args);
  void (*multiply_dense)(const DenseArgs& args);
  /// Overwrites those of up to 64 contiguous elements whose bit is not set.
  void (*fill_absent)(std::byte* elements, std::uint64_t present, int count, double value);
  /// Of either sign.
  bool (*absent_are_zero)(const std::byte* values, const MaskedRun* runs, Index count);
  /// The blocks lie one after the other.
  void (*clear_absent)(const MaskedBlocks& blocks, std::byte* packed);
  /// Scores become −∞ unless their row's bit is set in their column's word. Unused lanes need words
  /// too.
  void (*hide_columns)(const Panel& scores, const std::uint64_t* visible);
  /// False only if there is no NaN or infinity. Rows are contiguous.
  bool (*may_be_non_finite)(const ConstMatrixRef& matrix, Index rows, Index cols);
  SoftmaxKernels softmax;
};

struct PrimitivesByType {
  Primitives float32;
  Primitives float64;
};

}  // namespace tilemul::cpu
