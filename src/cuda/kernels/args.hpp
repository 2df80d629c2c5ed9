#pragma once

// The arguments of the product and softmax kernels. Every pointer is to device memory. S·D is
// sparse × dense, and the *depth* of a product is its summed axis.

#include <array>

#include "cuda/kernels/kernel.hpp"
#include "cuda/model/tiling.hpp"
#include "matrix/masks.hpp"
#include "matrix/matrix_ref.hpp"
#include "schedule/boundary.hpp"
#include "tilemul/schedule.hpp"

namespace tilemul::cuda {

/// The leading axes of a call. In a launch, thread blocks at z work on matrix `first + z`.
struct Batch {
  int rank = 0;
  std::array<Index, kMaxRank> extents{};
  Index first = 0;
};

/// A list of matrices for each member of a batch. The list holds groups, blocks or partials.
template <class Byte>
struct Matrices {
  BasicMatrixRef<Byte> first{};
  Index stride = 0;
  std::array<Index, kMaxRank> batch_strides{};
  /// The stride along z in scratch memory, which holds only the matrices of one launch.
  Index launch_stride = 0;

  [[nodiscard]] constexpr Index offset(const Batch& batch, Index z) const {
    Index elements = z * launch_stride;
    Index rest = batch.first + z;
    for (int axis = batch.rank - 1; axis >= 0; --axis) {
      elements += rest % batch.extents[axis] * batch_strides[axis];
      rest /= batch.extents[axis];
    }
    return elements;
  }
  [[nodiscard]] constexpr BasicMatrixRef<Byte> at(const Batch& batch, Index z,
                                                  Index number = 0) const {
    return first.shifted(offset(batch, z) + number * stride);
  }
};

/// A stored block, and its block column as the kernel sees the matrix.
struct alignas(8) Entry {
  std::int32_t block;
  std::int32_t column;
};

/// The block rows of a pattern, or of its transpose.
struct BlockRowList {
  const std::int32_t* starts = nullptr;
  const Entry* entries = nullptr;
  /// For each group, its block rows from the longest to the shortest.
  const std::int32_t* heaviest_first = nullptr;
  Shape shape{};
  Shape block{};
  int per_group = 0;
  Masks masks{};
  bool is_transposed = false;

  /// The index of an element's bit in its block's mask.
  [[nodiscard]] constexpr Index element(Index row, Index col) const {
    return is_transposed ? col * block.rows + row : row * block.cols + col;
  }
};

/// The part of a task that lies in one block row. In a sampled product, it has only as many blocks
/// as fit across a tile, or one block if that is wider.
struct Segment {
  /// A range of the entries, or in a reduction a range of the sources.
  std::int32_t begin = 0;
  std::int32_t end = 0;
  /// Block rows are numbered through all groups.
  std::int32_t block_row = 0;
  /// Boundaries of the free dimension, at the planned size.
  std::int32_t from = 0;
  std::int32_t to = 0;
  /// The slot of the segment's partial. In a sampled product, that of its first block's partial.
  std::int32_t slot = 0;
  Sink sink = Sink::write;
};

struct Source {
  std::int32_t slot;
  /// The boundary at which the partial starts.
  std::int32_t from;
};

/// The part of a reduction that makes one output.
struct Total {
  Segment segment;
  /// In a sampled product, the output block.
  Entry entry;
};

/// Where the sums for one kind of sink are stored, and the epilogue that is applied to them.
struct Destination {
  Matrices<std::byte> matrices{};
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  ConstMatrixRef bias{};
};

/// An operand of a product. Its rows are the output's rows or columns, and its columns are summed.
struct Factor {
  Matrices<const std::byte> matrices{};
  /// Whether the summed axis is the more contiguous one.
  bool along_depth = true;
  /// Whether 16-byte copies can load it: one axis has stride 1, the address and the other strides
  /// are multiples of 16 bytes, and a step reaches less than 2^34 elements from the corner.
  bool is_aligned = false;

  [[nodiscard]] constexpr bool has_aligned_terms() const { return along_depth && is_aligned; }

  /// The offset of a matrix in the batch that a sampled product sums. It counts from the first
  /// matrix, since a launch that sums a batch has only one z.
  [[nodiscard]] constexpr Index summed_offset(const Batch& batch, Index matrix) const {
    return matrix == 0 ? 0 : matrices.offset(batch, matrix);
  }
};

/// In a grouped product, each group is an expert, and a segment may start at any token.
struct ExpertGroups {
  bool is_grouped = false;
  /// Strides between experts. With a block stride, each expert numbers its blocks from 0.
  Index block_stride = 0;
  Index bias_stride = 0;
};

/// out = S·D in the plan's canonical form, or a sampled product.
struct ProductArgs {
  const Segment* segments;
  const Entry* entries;
  const Total* totals;
  const Source* sources;
  /// The number of segments, or of totals in a reduction.
  Index count;

  bool sampled;
  Keep keep;
  Shape shape;
  Shape block;
  int block_rows_per_group;
  /// `size` is the free dimension. A sampled product sums `summed` matrices of the batch.
  Index size;
  Index summed;
  Index planned_size;
  Index grain;

  Batch batch;
  Factor lhs;
  Factor rhs;
  /// Indexed by Sink.
  std::array<Destination, 3> destinations;

  GpuTiling tiling;
  /// `strips` tiles cover a block's height. The thread blocks of `abreast` panels start together.
  int strips;
  int abreast;
  /// Whether a reduction starts from the *carry*: the sums that the passes left in scratch memory.
  bool reads_carry;
  /// The pattern of S. It is set only if S has partial blocks.
  BlockRowList block_rows;
  ExpertGroups groups;

  /// The columns of S·D between two boundaries.
  [[nodiscard]] constexpr Range columns(Index from, Index to) const {
    return {scaled_boundary(from, planned_size, size, grain),
            scaled_boundary(to, planned_size, size, grain)};
  }
  /// The terms that a segment takes from a sampled product's sum of `all` terms.
  [[nodiscard]] constexpr Range terms(const Segment& segment, Index all) const {
    return {scaled_boundary(segment.from, planned_size, all, 1),
            scaled_boundary(segment.to, planned_size, all, 1)};
  }
  [[nodiscard]] constexpr const Destination& destination(Sink sink) const {
    return destinations[static_cast<int>(sink)];
  }
};

/// A warp of a reduction takes this many elements of one output.
inline constexpr int kReducedByWarp = 512;

/// Copies each group of a dense operand so that its rows become contiguous.
struct TransposeArgs {
  Batch batch;
  Matrices<const std::byte> from;
  Matrices<std::byte> to;
  Shape shape;
};

inline constexpr int kTransposedSide = 32;

/// An operation on each row of elements of a block matrix. It zeroes padding and absent elements.
struct RowsArgs {
  enum Operation : std::uint8_t { copy, softmax, softmax_gradient } operation;
  Keep keep = Keep::all;
  Batch batch;
  Matrices<const std::byte> input;
  Matrices<const std::byte> gradients{};
  Matrices<std::byte> out;
  BlockRowList block_rows{};
  /// `rows` counts the rows of all groups, padding included. `lanes` lanes share each row.
  Index rows = 0;
  int lanes = 1;
};

}  // namespace tilemul::cuda
