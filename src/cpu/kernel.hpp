#pragma once

// What a product kernel is: a row of model/kernel_table.hpp. The planner asks it about a *case*,
// and the executor calls it with *args*. A *unit* is what one lane of an operand holds: a float, a
// double, a complex number, a pair of bfloat16, or four int8.

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "matrix/matrix_ref.hpp"
#include "tilemul/target.hpp"

namespace tilemul::cpu {

/// Rounds the first `terms` of each token to bytes, which run from its lowest value to its highest:
/// a value is (byte − zero) × scale. The scale is NaN if any of them is not finite. `to` has room
/// for whole vectors, and the two lists for kTokensTogether.
struct QuantizeArgs {
  const float* from;
  Index from_stride;
  Index tokens;
  Index terms;
  std::byte* to;
  Index to_stride;
  float* scales;
  std::int32_t* zeros;
};

struct CompressedBand;
struct SlabSegment;
struct SpmmArgs;

/// The instructions that a kernel multiplies with.
struct Arithmetic {
  Isa isa;
  /// Of the packed dense operand, and of the sums.
  DType operand;
  DType sum;
  /// The steps of the sum in a unit.
  int steps;
  /// AMX: operands and sums are loaded by rows, which must be contiguous.
  bool in_matrix_registers;
  /// Joins `steps` rows of an operand into a row of units. Null where a plain copy does that.
  void (*pack)(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols);
  /// Runs `rounds` of independent multiply-adds from registers; returns their number of lanes.
  double (*spin)(Index rounds);
  /// For int8. The second computes SpmmArgs::weight_sums from the segments and their values; or it
  /// completes the segments of slabs, which start at `to`.
  void (*quantize)(const QuantizeArgs& args) = nullptr;
  void (*sum_weights)(const SpmmArgs& args, std::int32_t* to) = nullptr;
};

/// How a kernel wants the blocks. Live values that lie otherwise are packed for it.
enum class Packing : std::uint8_t {
  strided,     ///< anywhere, with any strides
  contiguous,  ///< anywhere, each without gaps, by rows or by columns
  sequential,  ///< contiguous, and one after the other in the order of use
  elements,    ///< sequential 1×1 blocks, with inputs of 16 bits where they fit
  slices,      ///< as elements, but rows take turns as in spmm/slices.hpp
  supernodes,  ///< sequential 1×1 blocks, grouped as in spmm/supernodes.hpp
  slabs,       ///< filled into the slabs of cpu/slab_limits.hpp
};

/// One way to run sparse × dense, in canonical form.
struct SpmmCase {
  /// A block's sides, the summed one in units. On the ragged edge it is shorter.
  int rows;
  int depth;
  int edge_depth;
  /// Whether a block's contiguous side is that of its rows.
  bool by_columns;
  /// Those of CanonicalProblem.
  double supernode_share;

  int steps;
  int lanes;
  int vector_bytes;
  int registers;

  /// For int8: the width of a block in elements.
  int terms = 0;
  /// Whether a thread's values stay in its L2 cache.
  bool has_near_values = false;
  /// The vectors in a row of the widest panel, and of the mean one. For slabs, its tokens.
  int vectors = 0;
  double mean_vectors = 0;
  /// Whether the panel is a copy; whether its rows lie back to back; whether they lie so far apart
  /// that the hardware does not prefetch them.
  bool packs = false;
  bool is_compact = false;
  bool is_scattered = false;

  /// In cycles: a block's values; a vector of the panel from the L2 cache, and what its first use
  /// adds if it lies beyond that; a vector that is packed or stored.
  double weight_cycles = 0;
  double near_load_cycles = 0;
  double far_load_cycles = 0;
  double copy_cycles = 0;
};

/// A kernel's cycles on one panel, without packing and storing.
struct SpmmCost {
  double per_block;
  double per_block_row;
  /// For taking up a block row again, in a later chunk of the sum.
  double per_revisit = 0;
  double per_block_column = 0;
};

/// `count` consecutive blocks that add to one block row of a band.
struct Segment {
  std::uint32_t row;
  std::uint32_t count;
};

/// Rows to bring into the L2 cache, evenly over one call of a kernel. Lengths are in bytes.
struct PrefetchHint {
  const std::byte* first;
  Index stride;
  Index length;
  Index rows;
};

/// For each segment: sums[row] = or += Σ block · dense[input]. Strides are in bytes.
struct SpmmArgs {
  const Segment* segments;
  Index num_segments;
  Index num_blocks;
  bool accumulate;
  /// The block column of each block, segment after segment, counted from the top of `dense`.
  /// Packing::elements may give the short ones instead.
  const std::uint32_t* inputs;
  const std::uint16_t* short_inputs;

  /// As in SpmmCase. Only the block column `edge_input` has `edge_depth`.
  int rows;
  int depth;
  std::uint32_t edge_input;
  int edge_depth;
  /// With Packing::supernodes, this many elements share each input and add to as many rows.
  int supernode_height;
  /// For int8: the width of a block in elements, and the scales of the span that all blocks lie in,
  /// as wide as `dense` and followed by its zeros.
  int terms;
  const std::byte* scales;
  /// For a panel of int8: minus the sum of the weights, for each segment and row of its blocks.
  const std::int32_t* weight_sums;

  const std::byte* values;
  /// The place of each block in `values`; null if they lie in order.
  const Index* places;
  /// Between blocks, along the output's side, and along the summed side.
  Index block_stride;
  Index row_stride;
  Index depth_stride;

  /// A panel with `vectors` whole vectors in each row, at most as many as were planned; or one
  /// contiguous column. The stride is not 0.
  const std::byte* dense;
  Index dense_stride;
  int vectors;
  /// As wide as `dense`.
  std::byte* sums;
  Index sums_stride;

  /// Packing::slabs has these segments instead, and counts `tokens`. Each takes `terms` bytes in a
  /// span, and their groups lie `dense_stride` apart.
  const SlabSegment* slab_segments;
  int tokens;

  /// A kernel may ignore these. `inputs` and `places` can be read so many blocks past their ends.
  int values_ahead;
  int dense_ahead;
  PrefetchHint hints[2];

  /// Unless null, the kernel first expands these slabs to `values`.
  const CompressedBand* compressed;
};

struct SpmmKernel {
  const char* name;
  /// The type of the values that it reads: the matrix's own, or that of the sums.
  DType weights;
  Packing packing;
  /// Of its widest panel; or 0 if its lanes run along the block, and not across columns.
  int most_vectors;
  bool (*accepts)(const SpmmCase& given);
  SpmmCost (*cost)(const SpmmCase& given);
  void (*run)(const SpmmArgs& args);
  Arithmetic arithmetic{};
};

struct SddmmCase {
  int rows;
  int cols;
  Index inner;
  /// The inner dimension in units.
  Index depth;
  int lanes;
};

/// The products of some rows of A with `count` strips of B, each one vector or one column wide.
struct SddmmArgs {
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
  /// Whether strips may go past the caches, as for Primitives::stream. They start on cache lines.
  bool streams = false;
  /// The rows of A for a later call, which lie as these do. A kernel may prefetch them.
  const std::byte* later_lhs = nullptr;
};

struct SddmmKernel {
  const char* name;
  /// Whether lanes run along the depth, where both operands are then contiguous, or along B's rows.
  bool dots;
  bool (*accepts)(const SddmmCase& given);
  /// The cycles of a block.
  double (*cost)(const SddmmCase& given);
  void (*run)(const SddmmArgs& args);
  Arithmetic arithmetic{};
};

/// A list that is made at compile time.
template <class Kernel>
struct KernelRows {
  static constexpr int kCapacity = 48;
  Kernel rows[kCapacity]{};
  int count = 0;

  constexpr void add(const Arithmetic& arithmetic, std::initializer_list<Kernel> more) {
    for (const Kernel& row : more) (rows[count++] = row).arithmetic = arithmetic;
  }
};

/// The rows that one source file of model/isa compiles.
struct KernelTable {
  KernelRows<SpmmKernel> spmm{};
  KernelRows<SddmmKernel> sddmm{};
};

}  // namespace tilemul::cpu
