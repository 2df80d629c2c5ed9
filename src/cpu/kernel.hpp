#pragma once

// The interface of the product kernels, which model/kernel_table.hpp lists. The planner asks a
// kernel whether it accepts a *case* and at what cost, and the executor calls it with *args*. A
// *unit* is what one lane of an operand holds: a float, a double, a complex number, a pair of
// bfloat16, or four int8.

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "matrix/matrix_ref.hpp"
#include "tilemul/target.hpp"

namespace tilemul::cpu {

/// Rounds the first `terms` values of each token to bytes that cover their range, so that value ≈
/// (byte − zero) × scale. A token's scale is NaN if any of those values is not finite. `to` needs
/// room for whole vectors, and `scales` and `zeros` for kTokensTogether entries.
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
  /// The types of the packed dense operand and of the sums.
  DType operand;
  DType sum;
  /// How many steps of the sum one unit holds.
  int steps;
  /// AMX: operands and sums are loaded by rows, which must be contiguous.
  bool in_matrix_registers;
  /// Joins `steps` rows of an operand into a row of units. Null where a plain copy does that.
  void (*pack)(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols);
  /// Runs `rounds` of independent multiply-adds in registers. Returns how many it did, counting
  /// every lane.
  double (*spin)(Index rounds);
  /// For int8 only. `sum_weights` computes SpmmArgs::weight_sums from the segments and their
  /// values. For slabs, it writes the sums into the segments themselves, which start at `to`.
  void (*quantize)(const QuantizeArgs& args) = nullptr;
  void (*sum_weights)(const SpmmArgs& args, std::int32_t* to) = nullptr;
};

/// The layout in which a kernel reads blocks. Live (unbound) values in another layout are packed.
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
  /// A block's height, and its summed side in units. The last block column may be cut short by the
  /// matrix's edge, and has `edge_depth`.
  int rows;
  int depth;
  int edge_depth;
  /// Whether a block is stored column by column.
  bool by_columns;
  /// As in CanonicalProblem.
  double supernode_share;

  int steps;
  int lanes;
  int vector_bytes;
  int registers;

  /// For int8: the width of a block in elements.
  int terms = 0;
  /// Whether a thread's values stay in its L2 cache.
  bool has_near_values = false;
  /// The width in vectors of the widest panel, and the mean width. For slabs, the mean counts
  /// tokens.
  int vectors = 0;
  double mean_vectors = 0;
  /// In order: whether the panel is a packed copy, whether its rows lie back to back, and whether
  /// its rows lie so far apart that the hardware does not prefetch them.
  bool packs = false;
  bool is_compact = false;
  bool is_scattered = false;

  /// In order, the cycles to: load a block's values; load a vector of the panel from the L2 cache;
  /// fetch that vector into the L2 cache, on its first use; pack or store a vector.
  double weight_cycles = 0;
  double near_load_cycles = 0;
  double far_load_cycles = 0;
  double copy_cycles = 0;
};

/// A kernel's cycles on one panel, without packing and storing.
struct SpmmCost {
  double per_block;
  double per_block_row;
  /// The cost of resuming a block row in a later chunk of the sum.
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
  /// The block column of each block, segment after segment, counted from the top of `dense`. With
  /// Packing::elements and Packing::slices, `short_inputs` may be set instead.
  const std::uint32_t* inputs;
  const std::uint16_t* short_inputs;

  /// As in SpmmCase. Only the block column `edge_input` has `edge_depth`.
  int rows;
  int depth;
  std::uint32_t edge_input;
  int edge_depth;
  /// With Packing::supernodes: how many elements share each input. Each adds to its own row.
  int supernode_height;
  /// For int8: the width of a block in elements, and the scales of the one span that all blocks lie
  /// in. The scales are a row as wide as `dense`, and the next row holds the span's zeros.
  int terms;
  const std::byte* scales;
  /// For int8 panel kernels: minus the sum of the weights, for each row of each segment.
  const std::int32_t* weight_sums;

  const std::byte* values;
  /// The place of each block in `values`; null if they lie in order.
  const Index* places;
  /// The strides of `values`: between blocks, along the output's side, and along the summed side.
  Index block_stride;
  Index row_stride;
  Index depth_stride;

  /// Either a panel with `vectors` whole vectors in each row, at most as many as were planned, or
  /// one contiguous column. The stride must not be 0.
  const std::byte* dense;
  Index dense_stride;
  int vectors;
  /// As wide as `dense`.
  std::byte* sums;
  Index sums_stride;

  /// Packing::slabs uses these segments instead, and gives the width in `tokens`. Each token takes
  /// `terms` bytes in a span, and groups of tokens lie `dense_stride` apart.
  const SlabSegment* slab_segments;
  int tokens;

  /// What to prefetch, which a kernel may ignore. The distances count blocks, and `inputs` and
  /// `places` can be read that far past their ends.
  int values_ahead;
  int dense_ahead;
  PrefetchHint hints[2];

  /// Unless null, the kernel first expands these slabs to `values`.
  const CompressedBand* compressed;
};

struct SpmmKernel {
  const char* name;
  /// The type of the values that the kernel reads: the matrix's own, or that of the sums.
  DType weights;
  Packing packing;
  /// The width of its widest panel; or 0 if it takes one column, with its lanes along the block.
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
  /// Whether stores may bypass the caches, as in Primitives::stream. Each strip of `out` then
  /// starts on a cache line.
  bool streams = false;
  /// The rows of A for a later call, with the same strides as `lhs`. A kernel may prefetch them.
  const std::byte* later_lhs = nullptr;
};

struct SddmmKernel {
  const char* name;
  /// True if lanes run along the depth, along which both operands must then be contiguous. False if
  /// they run along B's rows.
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

/// The kernels that one source file of model/isa compiles.
struct KernelTable {
  KernelRows<SpmmKernel> spmm{};
  KernelRows<SddmmKernel> sddmm{};
};

}  // namespace tilemul::cpu
