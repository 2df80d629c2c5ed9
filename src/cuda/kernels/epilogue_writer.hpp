#pragma once

// The last step of every product kernel: applies the epilogue to a segment's sums, and stores them.

#include "cuda/kernels/args.hpp"
#include "cuda/kernels/elements.hpp"

namespace tilemul::cuda {

template <class Sum>
TILEMUL_DEVICE Sum activate(Sum x, Activation activation) {
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  if (activation == Activation::gelu)
    return x * (std::erfc(x * static_cast<Sum>(-0.7071067811865476)) / 2);
  // (1 + tanh u)/2 is the sigmoid of 2u, where u = √(2/π)·(x + 0.044715·x³).
  const Sum gate = activation == Activation::silu ? x
                                                  : x * static_cast<Sum>(1.5957691216057308) *
                                                        (1 + x * x * static_cast<Sum>(0.044715));
  return x / (1 + std::exp(-gate));
}

/// The block row that a segment works on.
struct BlockRow {
  TILEMUL_DEVICE BlockRow(const ProductArgs& args, const Segment& segment)
      : group(segment.block_row / args.block_rows_per_group),
        top(static_cast<int>(segment.block_row % args.block_rows_per_group * args.block.rows)),
        rows(bounded(args.shape.rows - top, static_cast<int>(args.block.rows))) {}

  int group;
  int top;
  /// The height, without the padding of an edge block.
  int rows;
};

/// One column of an output block.
struct Column {
  MatrixRef top;
  /// The column's index in the whole matrix.
  Index number;
};

template <class Sum>
class EpilogueWriter {
 public:
  TILEMUL_DEVICE EpilogueWriter(const ProductArgs& args, const Segment& segment, Index z)
      : args_(args),
        to_(args.destination(segment.sink)),
        row_(args, segment),
        is_partial_(segment.sink == Sink::partial),
        first_(to_.matrices.at(args.batch, z, is_partial_ ? segment.slot : 0)),
        alpha_(static_cast<Sum>(to_.alpha)),
        beta_(static_cast<Sum>(to_.beta)) {
    if (args.sampled) {
      first_ = first_.shifted(row_.group * args.groups.block_stride);
      return;
    }
    first_ = is_partial_ ? first_.at(0, -args.columns(segment.from, segment.to).begin)
                         : first_.shifted(row_.group * to_.matrices.stride).at(row_.top, 0);
  }

  /// The number of rows to store. A sampled product also fills its padding.
  [[nodiscard]] TILEMUL_DEVICE int rows() const {
    return args_.sampled ? static_cast<int>(args_.block.rows) : row_.rows;
  }
  [[nodiscard]] TILEMUL_DEVICE bool is_column_major() const {
    return first_.row_stride == 1 && first_.col_stride != 1;
  }

  /// A column of S·D.
  [[nodiscard]] TILEMUL_DEVICE Column column(Index col) const { return {first_.at(0, col), col}; }

  /// A column of a sampled block. `position` is the block's index in its segment.
  [[nodiscard]] TILEMUL_DEVICE Column column(Entry entry, int position, int col) const {
    return {first_.shifted((is_partial_ ? position : entry.block) * to_.matrices.stride).at(0, col),
            entry.column * args_.block.cols + col};
  }

  /// Stores a run of sums that starts at `row` of `column`, and goes down or to the right.
  template <int kCount>
  TILEMUL_DEVICE void put(const Column& column, int row, bool down, Pack<Sum, kCount> sums,
                          Extent extent) const {
    const auto run_of = [&](const auto& matrix) { return down ? matrix.transposed() : matrix; };
    const MatrixRef run = run_of(column.top.at(row, 0));
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] *= alpha_;
    if (beta_ != 0) add_run(sums, beta_, run, extent);
    if (to_.bias.data != nullptr) {
      const ConstMatrixRef bias = to_.bias.shifted(row_.group * args_.groups.bias_stride);
      add_run(sums, Sum{1}, run_of(bias.at(row_.top + row, column.number)), extent);
    }
    if (to_.activation != Activation::none) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] = activate(sums[i], to_.activation);
    }
    if (args_.sampled) {
      const Extent kept = kept_of(row, column.number, down, kCount);
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums[i] = kept.holds(i) ? sums[i] : 0;
    }
    store_run(run, sums, extent);
  }

  TILEMUL_DEVICE void put(const Column& column, int row, Sum sum) const {
    put(column, row, false, Pack<Sum, 1>{{sum}}, {0, 1});
  }

 private:
  // The part of a run that is neither padding nor outside the triangle.
  [[nodiscard]] TILEMUL_DEVICE Extent kept_of(int row, Index col, bool down, int count) const {
    const Index rows_left = row_.rows - row;
    const Index cols_left = args_.shape.cols - col;
    if (rows_left <= 0 || cols_left <= 0) return {0, 0};
    Extent kept{0, bounded(down ? rows_left : cols_left, count)};
    if (args_.keep == Keep::all) return kept;
    const Index diagonal = down ? col - row_.top - row : row_.top + row - col;
    if (down == (args_.keep == Keep::lower)) {
      kept.begin = bounded(diagonal, count);
    } else {
      kept.end = bounded(diagonal + 1, kept.end);
    }
    return kept;
  }

  const ProductArgs& args_;
  const Destination& to_;
  BlockRow row_;
  bool is_partial_;
  MatrixRef first_;
  Sum alpha_;
  Sum beta_;
};

}  // namespace tilemul::cuda
