#pragma once

// All that the portable executors know of an instruction set: plain data and function pointers.
// A *unit* is what one lane of an operand holds: a float, a double, or a pair of bfloat16.

#include <cstddef>
#include <cstdint>

#include "matrix/tile.hpp"
#include "tilemul/target.hpp"

namespace tilemul::cpu {

/// `count` consecutive blocks that add to one output line of a band.
struct Segment {
  std::uint32_t line;
  std::uint32_t count;
};

/// Pieces of rows, as wide as the panel, to prefetch a few at a time while multiplying.
struct Errand {
  const std::byte* first;
  Index stride;
  Index rows;
};

/// sums[line] = or += Σ block · dense[input], over a list of segments.
struct ProductJob {
  const Segment* segments;
  Index num_segments;
  /// The input line of each block, segment after segment.
  const std::uint32_t* inputs;
  /// For single elements that are not stacked, these may be given instead.
  const std::uint16_t* short_inputs;
  /// The place of each block in `values`; null if they lie in order.
  const Index* places;
  const std::byte* values;
  /// What the vector kernels convert from. Panel kernels read only units.
  DType values_dtype;
  /// In bytes: between blocks, along the output's side, and along the summed side.
  Index block_stride;
  Index row_stride;
  Index depth_stride;
  /// A block's sides, the summed one in units. On the ragged edge it is shorter.
  int rows;
  int depth;
  /// If above 1, blocks are single elements in order, and this many share each input and add to as
  /// many lines.
  int stack_height;
  std::uint32_t edge_input;
  int edge_depth;
  /// A panel with `vectors` whole vectors in each row, or one contiguous column. The stride is not
  /// 0.
  const std::byte* dense;
  Index dense_stride;
  int vectors;
  /// As wide as `dense`. AMX's kernel needs contiguous rows.
  std::byte* sums;
  Index sums_stride;
  bool accumulate;
  /// How many blocks ahead to prefetch. `inputs` and `places` may be read that far past their ends.
  /// With `dense_ahead` at 0, the kernel for 3×3 spares itself the panel's prefetches.
  int values_ahead;
  int dense_ahead;
  /// Only the kernel for groups has the time for them.
  Errand errands[2];
};

/// The products of some rows of A with `count` strips of B, each one vector or one column wide.
struct SampledJob {
  /// Strides are in bytes.
  const std::byte* lhs;
  Index lhs_row_stride;
  Index lhs_depth_stride;
  int rows;
  Index depth;
  const std::byte* const* rhs;
  Index rhs_depth_stride;
  std::byte* const* out;
  Index out_row_stride;
  int count;
  /// Whether strips may go past the caches, as for SumKernels::stream. They start on cache lines.
  bool streams = false;
};

/// out = activation(alpha·sums + beta·old + bias) on contiguous elements; old and bias may be null.
struct FinishJob {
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
struct DenseJob {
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
struct VisibleJob {
  DenseJob product;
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
struct AbsorbJob {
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
struct GradientJob {
  Panel scores;
  std::byte* gradients;
  const std::byte* shifts;
  const std::byte* log_totals;
  const std::byte* means;
};

/// A bias or a score of −∞ hides even a NaN, and so does a weight of zero in `differentiate_row`.
struct SoftmaxKernels {
  void (*absorb_row)(const AbsorbJob& job);
  void (*absorb_columns)(const AbsorbJob& job);
  void (*scale_columns)(const Panel& panel, const std::byte* factors);
  /// `bias` lies as the scores do.
  void (*add_bias)(const Panel& scores, const std::byte* bias);
  void (*differentiate_row)(const std::byte* weights, std::byte* gradients, Index count);
  void (*differentiate_columns)(const GradientJob& job);
  bool (*is_finite)(const Panel& panel);
  /// Sums in the order of `multiply_dense`, so that finite operands give the same bits.
  void (*multiply_visible)(const VisibleJob& job);
};

/// The kernels that multiply one kind of unit.
struct Arithmetic {
  void (*multiply_panel)(const ProductJob& job);
  void (*sample_strips)(const SampledJob& job);
  /// Wants both operands contiguous along the depth.
  void (*sample_columns)(const SampledJob& job);
  /// Runs `rounds` of independent multiply-adds from registers; returns their number of lanes.
  double (*spin)(Index rounds);
};

struct SumKernels {
  Arithmetic arithmetic;
  /// Wants `row_stride` or `depth_stride` to be one element.
  void (*multiply_vector)(const ProductJob& job);
  void (*finish)(const FinishJob& job);
  /// Copies sums past the caches, or returns false if the target or the instruction set rules that
  /// out. Other threads see them only after a sequentially consistent fence.
  bool (*stream)(const ConstTile& from, const Tile& to, Index rows, Index cols);
  void (*multiply_dense)(const DenseJob& job);
  SoftmaxKernels softmax;
};

struct Kernels {
  int vector_bytes;
  int vector_registers;
  /// Converts, transposes or broadcasts, as the types and strides say.
  void (*copy)(const ConstTile& from, const Tile& to, Index rows, Index cols);
  /// Row i of `to` becomes row places[i] of `from`. Rows are contiguous.
  void (*gather)(const ConstTile& from, const Index* places, const Tile& to, Index rows,
                 Index cols);
  SumKernels float32;
  SumKernels float64;
};

/// What bfloat16 dot products add to an instruction set.
struct PairKernels {
  /// What the CPU must have. Tests link a table that emulates the instruction.
  Isa needs;
  /// AMX's has no `sample_columns`, and wants blocks and rows of A contiguous along the depth.
  Arithmetic arithmetic;
  /// Joins rows 2i and 2i + 1 of bfloat16 into row i of pairs; an odd last row meets zeros.
  void (*pack_pairs)(const ConstTile& from, const Tile& to, Index rows, Index cols);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const PairKernels kAvx512PairKernels;
extern const PairKernels kAmxKernels;
extern const Kernels kNeonKernels;

}  // namespace tilemul::cpu
