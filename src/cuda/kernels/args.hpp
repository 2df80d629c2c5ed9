#pragma once

// What the kernels of products and softmax are given. Every pointer is to the device's memory.

#include <array>

#include "cuda/kernels/kernel.hpp"
#include "cuda/model/tiling.hpp"
#include "matrix/masks.hpp"
#include "matrix/matrix_ref.hpp"
#include "schedule/boundary.hpp"
#include "tilemul/schedule.hpp"

namespace tilemul::cuda {

/// The leading axes of a call. A launch takes the matrices from `first` on, one for each z.
struct Batch {
  int rank = 0;
  std::array<Index, kMaxRank> extents{};
  Index first = 0;
};

/// A batch of lists of matrices: of groups, of blocks, or of partials.
template <class Byte>
struct Matrices {
  BasicMatrixRef<Byte> first{};
  Index stride = 0;
  std::array<Index, kMaxRank> batch_strides{};
  /// For scratch memory, which holds only the matrices of one launch.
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

  /// The number of an element in its block's mask.
  [[nodiscard]] constexpr Index element(Index row, Index col) const {
    return is_transposed ? col * block.rows + row : row * block.cols + col;
  }
};

/// What a task has in one block row: in a sampled product, no more than a tile's width of it.
struct Segment {
  /// A run of the entries; in a reduction, of the sources.
  std::int32_t begin = 0;
  std::int32_t end = 0;
  /// Numbered group after group.
  std::int32_t block_row = 0;
  /// Boundaries of the free dimension, at the planned size.
  std::int32_t from = 0;
  std::int32_t to = 0;
  /// Of its partial; in a sampled product, of that of its first block.
  std::int32_t slot = 0;
  Sink sink = Sink::write;
};

struct Source {
  std::int32_t slot;
  /// The boundary at which the partial starts.
  std::int32_t from;
};

/// One output's share of a reduction.
struct Total {
  Segment segment;
  /// The output, in a sampled product.
  Entry entry;
};

/// Where the sums of one kind of sink go, and through what epilogue.
struct Destination {
  Matrices<std::byte> matrices{};
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  ConstMatrixRef bias{};
};

/// One side of a product: its rows are the output's rows or columns, and its columns are summed.
struct Factor {
  Matrices<const std::byte> matrices{};
  /// Whether the summed axis is the more contiguous one.
  bool along_depth = true;
  /// Whether the more contiguous axis has no gaps, all else is a multiple of 16 bytes, and a
  /// step's elements lie less than 2^34 elements from its corner.
  bool is_aligned = false;

  [[nodiscard]] constexpr bool has_aligned_terms() const { return along_depth && is_aligned; }

  /// From the first matrix of a sampled product's sum to another. Only a launch of one sums more.
  [[nodiscard]] constexpr Index summed_offset(const Batch& batch, Index matrix) const {
    return matrix == 0 ? 0 : matrices.offset(batch, matrix);
  }
};

/// For a grouped product, whose groups are experts, and whose segments may start at any token.
struct ExpertGroups {
  bool is_grouped = false;
  /// From one group to the next: of the blocks, which then are numbered anew, and of the bias.
  Index block_stride = 0;
  Index bias_stride = 0;
};

/// out = S·D in the plan's canonical form, or a sampled product.
struct ProductArgs {
  const Segment* segments;
  const Entry* entries;
  const Total* totals;
  const Source* sources;
  /// Of segments, or of totals.
  Index count;

  bool sampled;
  Keep keep;
  Shape shape;
  Shape block;
  int block_rows_per_group;
  /// The free dimension; and how many matrices of the batch one sampled product sums.
  Index size;
  Index summed;
  Index planned_size;
  Index grain;

  Batch batch;
  Factor lhs;
  Factor rhs;
  /// By sink.
  std::array<Destination, 3> destinations;

  GpuTiling tiling;
  /// Tiles down a block, and panels of columns whose thread blocks start together.
  int strips;
  int abreast;
  /// Whether a reduction starts from the sums that the passes have carried.
  bool reads_carry;
  /// Of S, if it has partial blocks.
  BlockRowList block_rows;
  ExpertGroups groups;

  /// The columns of S·D between two boundaries.
  [[nodiscard]] constexpr Range columns(Index from, Index to) const {
    return {scaled_boundary(from, planned_size, size, grain),
            scaled_boundary(to, planned_size, size, grain)};
  }
  /// A segment's part of a sampled product's sum of this many terms.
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

/// Works on each row of elements of a block matrix, and writes zeros to its padding and its
/// absent elements.
struct RowsArgs {
  enum Operation : std::uint8_t { copy, softmax, softmax_gradient } operation;
  Keep keep = Keep::all;
  Batch batch;
  Matrices<const std::byte> input;
  Matrices<const std::byte> gradients{};
  Matrices<std::byte> out;
  BlockRowList block_rows{};
  /// In all groups, padding included; and the lanes that share one.
  Index rows = 0;
  int lanes = 1;
};

}  // namespace tilemul::cuda
