#pragma once

// What an instruction set does besides the sparse products: copies, the epilogue, norms, and the
// steps of softmax and attention. The portable code sees only plain data and function pointers.

#include <cstddef>
#include <cstdint>

#include "matrix/masks.hpp"
#include "matrix/matrix_ref.hpp"

namespace tilemul::cpu {

/// Rows that lie `stride` elements apart. Each is contiguous, or else one element that repeats.
struct EpilogueOperand {
  const std::byte* data = nullptr;
  Index stride = 0;
  bool repeats = false;
};

/// out = activation(alpha·sums·factors + beta·old + bias). Only the sums are needed, and only the
/// factors and the bias may repeat.
struct EpilogueKernelArgs {
  EpilogueOperand sums;
  EpilogueOperand factors{};
  EpilogueOperand old{};
  EpilogueOperand bias{};
  std::byte* out;
  Index out_stride = 0;
  Index rows = 1;
  Index cols;
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  /// Whether squares may go past the caches, as for Primitives::stream. They then start on cache
  /// lines, and have no activation.
  bool streams = false;
};

/// As tilemul::normalize, on contiguous rows. The bias may be null, and so may the addend and sum.
struct NormArgs {
  const std::byte* x;
  const std::byte* addend;
  const std::byte* weight;
  const std::byte* bias;
  std::byte* sum;
  std::byte* out;
  Index length;
  double epsilon;
  bool centres;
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

/// Rows of whole vectors, `stride` bytes apart.
struct Panel {
  std::byte* data;
  Index stride;
  Index rows;
  int vectors;
};

/// One step of a streaming softmax. Scores become e^(score − new maximum), the running maxima and
/// totals take them in, and `factors` says by how much earlier weights shrink. There is one
/// contiguous row of scores, or a column for each lane of `vectors`, and at least one key. The
/// maximum of a column may lag a little behind its scores.
struct AbsorbArgs {
  std::byte* scores;
  Index keys;
  std::byte* maxima;
  std::byte* totals;
  std::byte* factors;
  Index stride = 0;
  int vectors = 0;
  /// For columns: a positive factor that the scores and their maxima still lack.
  double scale = 1;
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

/// Scales elements, or zeroes them, by the codes of their row and their lane: see Dropout.
struct DropArgs {
  Panel panel;
  const std::uint32_t* row_codes;
  const std::uint32_t* lane_codes;
  std::uint32_t threshold;
  double factor;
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
  void (*scale_rows)(const Panel& panel, const std::byte* factors);
  /// Scores become cap·tanh(score / cap). Any `slopes` lie as they do, and get the derivatives.
  void (*cap)(const Panel& scores, double cap, std::byte* slopes);
  /// Multiplies by `slopes`, which lie as the gradients do. A gradient of zero stays zero.
  void (*chain)(const Panel& gradients, const std::byte* slopes);
  void (*drop)(const DropArgs& args);
  /// `bias` lies as the scores do.
  void (*add_bias)(const Panel& scores, const std::byte* bias);
  void (*differentiate_row)(const std::byte* weights, std::byte* gradients, Index count);
  void (*differentiate_columns)(const GradientArgs& args);
  bool (*is_finite)(const Panel& panel);
  /// Adds a product without the terms whose score is −∞; the scores lie as `lhs` does. It sums in
  /// the order of `multiply_dense`, so that finite operands give the same bits.
  void (*multiply_visible)(const DenseArgs& args, const std::byte* scores);
};

struct SpgemmArgs;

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
  /// The same for sums that lie transposed, in whole squares of vectors. Any factors and bias are
  /// the same contiguous row throughout.
  void (*apply_epilogue_transposed)(const EpilogueKernelArgs& args);
  void (*normalize_row)(const NormArgs& args, Index row);
  void (*multiply_dense)(const DenseArgs& args);
  void (*multiply_blocks)(const SpgemmArgs& args);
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

/// The products of attention with the processor's bfloat16 dot products. A *pair* is two steps of a
/// sum in 32 bits. Rows of pairs are multiples of kPairSide long.
struct PairKernels {
  /// On pairs, of which `lhs` has contiguous rows. It may go on to a multiple of kPairSide rows.
  void (*multiply)(const DenseArgs& args);
  /// Gives up any registers that `multiply` has set up.
  void (*release)();
  /// As Arithmetic::pack.
  void (*pack)(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols);
  /// Joins each two of these rows of bfloat16 into a row of pairs, and fills up with zeros.
  void (*join_rows)(const std::byte* const* rows, Index count, Index cols, const Panel& to);
  /// Rounds floats, and makes each column a row of pairs, which is filled up with zeros.
  void (*round_columns)(const Panel& from, std::byte* to, Index to_stride);
  /// The same for rows.
  void (*round_rows)(const Panel& from, std::byte* to, Index to_stride);
};
inline constexpr Index kPairSide = 16;

struct PrimitivesByType {
  Primitives float32;
  Primitives float64;
  /// These have only what products need, and neither stream nor transpose in the epilogue.
  Primitives complex64;
  Primitives complex128;
};

}  // namespace tilemul::cpu
