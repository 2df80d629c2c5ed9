#pragma once

// A tile of S·D or of the sampled product is a dense product of gathered operands. S·D gathers the
// summed axis from a row's blocks, and the sampled product gathers the columns. Each of the three
// axes is therefore a list of *slices*, and an element's address is the sum of two slices' offsets.

#include "cuda/kernels/epilogue_writer.hpp"

namespace tilemul::cuda {

/// Consecutive indices of an axis. Those past `count` do not exist, and are loaded as zeros.
struct alignas(16) Slice {
  Index offset;
  int count;
};

/// A factor as a tile's loader takes it.
struct Feed {
  const Factor& factor;
  ConstMatrixRef first;
  /// The slices of the tile's rows or columns. They lie in shared memory.
  const Slice* outer;
};

template <int kSlice>
class Gather {
 public:
  TILEMUL_DEVICE Gather(const ProductArgs& args, const Segment& segment)
      : args_(args),
        row_(args, segment),
        entries_(args.entries + segment.begin),
        inner_(args.groups.is_grouped ? Range{segment.from, segment.to} : Range{0, args.size}),
        slices_each_(ceil_div(args.sampled ? inner_.size() : args.block.cols, kSlice)) {
    const Index blocks = segment.end - segment.begin;
    columns_ =
        args.sampled ? Range{0, blocks * args.block.cols} : args.columns(segment.from, segment.to);
    depth_ = !args.sampled            ? Range{0, blocks * slices_each_}
             : args.groups.is_grouped ? Range{0, slices_each_}
                                      : args.terms(segment, args.summed * slices_each_);
  }

  /// The segment's output columns. A sampled product counts the columns of its blocks side by side.
  [[nodiscard]] TILEMUL_DEVICE Range columns() const { return columns_; }
  /// The length of the sum, in slices.
  [[nodiscard]] TILEMUL_DEVICE Index depth() const { return depth_.size(); }

  [[nodiscard]] TILEMUL_DEVICE ConstMatrixRef lhs(Index z) const {
    if (!args_.sampled)
      return args_.lhs.matrices.at(args_.batch, z).shifted(row_.group * args_.groups.block_stride);
    return args_.lhs.matrices.at(args_.batch, z, row_.group).at(row_.top, 0);
  }
  [[nodiscard]] TILEMUL_DEVICE ConstMatrixRef rhs(Index z) const {
    return args_.rhs.matrices.at(args_.batch, z, row_.group);
  }

  [[nodiscard]] TILEMUL_DEVICE Slice rows_from(int row) const {
    return {row * args_.lhs.matrices.first.row_stride, bounded(row_.rows - row, kSlice)};
  }

  [[nodiscard]] TILEMUL_DEVICE Slice columns_from(Index col) const {
    if (col >= columns_.end) return {};
    Index end = columns_.end;
    if (args_.sampled) {
      col = entries_[col / args_.block.cols].column * args_.block.cols + col % args_.block.cols;
      end = args_.shape.cols;
    }
    return {col * args_.rhs.matrices.first.row_stride, bounded(end - col, kSlice)};
  }

  [[nodiscard]] TILEMUL_DEVICE Slice depth_slice(bool of_rhs, Index number) const {
    if (number >= depth()) return {};
    const Factor& factor = of_rhs ? args_.rhs : args_.lhs;
    const Index step = factor.matrices.first.col_stride;
    // The slice lies in a block of the row, or in a matrix of a summed batch.
    const Index holder = (depth_.begin + number) / slices_each_;
    const Index within = (depth_.begin + number) % slices_each_ * kSlice;
    if (args_.sampled) {
      return {factor.summed_offset(args_.batch, holder) + (inner_.begin + within) * step,
              bounded(inner_.size() - within, kSlice)};
    }
    const Entry entry = entries_[holder];
    const Index col = entry.column * args_.block.cols + within;
    return {of_rhs ? col * step : entry.block * factor.matrices.stride + within * step,
            bounded(args_.shape.cols - col, kSlice)};
  }

 private:
  const ProductArgs& args_;
  BlockRow row_;
  const Entry* entries_;
  // The summed range of a sampled product.
  Range inner_;
  Index slices_each_;
  Range columns_;
  Range depth_;
};

}  // namespace tilemul::cuda
