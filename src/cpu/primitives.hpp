#pragma once

// The routines that each instruction set supplies besides the sparse products: copies, the
// epilogue, norms, and the steps of softmax and attention. Portable code sees only plain data and
// function pointers.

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

/// out = activation(alpha·sums·factors + beta·old + bias). All operands but the sums are optional.
/// Only the factors and the bias may repeat.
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
  /// Whether apply_epilogue_transposed may bypass the caches, as Primitives::stream does. The rows
  /// of `out` must then start on cache lines, and there must be no activation.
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

/// One step of a streaming softmax. It turns the scores into e^(score − new maximum), updates the
/// running maxima and totals, and writes to `factors` how much earlier weights must shrink. The
/// scores are either one contiguous row, or a column for each lane of `vectors`, and have at least
/// one key. A column's maximum may lag a little behind its scores.
struct AbsorbArgs {
  std::byte* scores;
  Index keys;
  std::byte* maxima;
  std::byte* totals;
  std::byte* factors;
  Index stride = 0;
  int vectors = 0;
  /// For columns: a positive factor that has not yet been applied to the scores and their maxima.
  double scale = 1;
};

/// Turns the scores into weights, e^(score − shift − log_total), and the `gradients` of the weights
/// into those of the scores. `gradients` has the layout of the scores. `means` holds the weighted
/// mean of each column's gradients.
struct GradientArgs {
  Panel scores;
  std::byte* gradients;
  const std::byte* shifts;
  const std::byte* log_totals;
  const std::byte* means;
};

/// Dropout: zeroes each element or scales it by `factor`, as the codes of its row and its lane
/// decide. See matrix/dropout.hpp.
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

/// A hidden term stays hidden even if it meets a NaN. A bias or a score of −∞ hides a term, and so
/// does a weight of zero in `differentiate_row`.
struct SoftmaxKernels {
  void (*absorb_row)(const AbsorbArgs& args);
  void (*absorb_columns)(const AbsorbArgs& args);
  void (*scale_rows)(const Panel& panel, const std::byte* factors);
  /// Scores become cap·tanh(score / cap). Unless null, `slopes` gets the derivatives, in the layout
  /// of the scores.
  void (*cap)(const Panel& scores, double cap, std::byte* slopes);
  /// Multiplies the gradients by `slopes`, which has their layout. A gradient of zero stays zero.
  void (*chain)(const Panel& gradients, const std::byte* slopes);
  void (*drop)(const DropArgs& args);
  /// `bias` has the layout of the scores.
  void (*add_bias)(const Panel& scores, const std::byte* bias);
  void (*differentiate_row)(const std::byte* weights, std::byte* gradients, Index count);
  void (*differentiate_columns)(const GradientArgs& args);
  bool (*is_finite)(const Panel& panel);
  /// Adds a product, leaving out the terms whose score is −∞. The scores have the layout of `lhs`.
  /// It sums in the order of `multiply_dense`, so that finite operands give the same bits.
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
  /// Copies sums with stores that bypass the caches, or returns false if `to` or the instruction
  /// set rules that out. Other threads see the stores only after a sequentially consistent fence.
  bool (*stream)(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols);
  void (*apply_epilogue)(const EpilogueKernelArgs& args);
  /// The epilogue for transposed sums, whose sides are whole numbers of vectors. The factors and
  /// the bias, if given, are each one contiguous row that serves every row of the output.
  void (*apply_epilogue_transposed)(const EpilogueKernelArgs& args);
  void (*normalize_row)(const NormArgs& args, Index row);
  void (*multiply_dense)(const DenseArgs& args);
  void (*multiply_blocks)(const SpgemmArgs& args);
  /// Of up to 64 contiguous elements, sets to `value` those whose bit in `present` is clear.
  void (*fill_absent)(std::byte* elements, std::uint64_t present, int count, double value);
  /// −0 counts as zero too.
  bool (*absent_are_zero)(const std::byte* values, const MaskedRun* runs, Index count);
  /// Zeroes the absent elements of blocks that lie one after the other in `packed`.
  void (*clear_absent)(const MaskedBlocks& blocks, std::byte* packed);
  /// `visible` has a word for each column, even for unused lanes, with a bit for each row. Scores
  /// whose bit is clear become −∞.
  void (*hide_columns)(const Panel& scores, const std::uint64_t* visible);
  /// False only if there is no NaN or infinity. Rows are contiguous.
  bool (*may_be_non_finite)(const ConstMatrixRef& matrix, Index rows, Index cols);
  SoftmaxKernels softmax;
};

/// The products of attention on the processor's bfloat16 dot products. A *pair* is two steps of a
/// sum in 32 bits. The length of a row of pairs is a multiple of kPairSide.
struct PairKernels {
  /// Multiplies pairs. The rows of `lhs` must be contiguous. It may round the number of rows up to
  /// a multiple of kPairSide.
  void (*multiply)(const DenseArgs& args);
  /// Gives up any registers that `multiply` has set up.
  void (*release)();
  /// As Arithmetic::pack.
  void (*pack)(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols);
  /// Interleaves each two rows of bfloat16 into a row of pairs, and pads with zeros.
  void (*join_rows)(const std::byte* const* rows, Index count, Index cols, const Panel& to);
  /// Rounds floats to bfloat16, and turns each column into a row of pairs, padded with zeros.
  void (*round_columns)(const Panel& from, std::byte* to, Index to_stride);
  /// The same for rows.
  void (*round_rows)(const Panel& from, std::byte* to, Index to_stride);
};
inline constexpr Index kPairSide = 16;

struct PrimitivesByType {
  Primitives float32;
  Primitives float64;
  /// These have only what products need, and lack `stream` and `apply_epilogue_transposed`.
  Primitives complex64;
  Primitives complex128;
};

}  // namespace tilemul::cpu
