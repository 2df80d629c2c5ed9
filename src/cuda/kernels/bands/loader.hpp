#pragma once

// Copies a step into shared memory. Both factors keep the axis contiguous that is so in global
// memory, and their rows start at multiples of 16 bytes.

#include "cuda/kernels/bands/args.hpp"
#include "cuda/kernels/fragments.hpp"

namespace tilemul::cuda {

template <class Half, BandTiling kTiling>
class StepLoader {
  static constexpr int kThreads = kBandThreads;
  static constexpr int kSide = kTiling.cell_depth();
  static constexpr int kSquaresInCell = kTiling.cell_rows / kSide;

 public:
  /// Both factors lie in squares.
  using DenseLayout = Swizzled<kStepDepth>;
  using CellLayout = Swizzled<kTiling.cell_depth()>;
  struct Stage {
    std::array<Pack<Half, kStepDepth * kStepDepth>, kTiling.cols / kStepDepth> dense;
    std::array<Pack<Half, kSide * kSide>, kTiling.capacity * kSquaresInCell> cells;
  };

  TILEMUL_DEVICE StepLoader(const BandArgs& args, Index z, int group, Index first_col)
      : args_(args),
        values_(reinterpret_cast<const Half*>(args.lhs.matrices.at(args.batch, z).data)),
        dense_(reinterpret_cast<const Half*>(
            args.rhs.matrices.at(args.batch, z, group).at(first_col, 0).data)),
        cols_(bounded(args.size - first_col, kTiling.cols)) {}

  TILEMUL_DEVICE void fetch(Stage& stage, const Step& step) const {
    if (args_.rhs.along_depth) {
      fetch_dense<true>(stage, step);
    } else {
      fetch_dense<false>(stage, step);
    }
    fetch_cells(stage, step);
  }

 private:
  static TILEMUL_DEVICE unsigned thread() {
    return static_cast<unsigned>(thread_index()) % kThreads;
  }

  template <bool kAlongDepth>
  TILEMUL_DEVICE void fetch_dense(Stage& stage, const Step& step) const {
    constexpr unsigned kLanes = kStepDepth / kChunk;
    const ConstMatrixRef& strides = args_.rhs.matrices.first;
    const auto pitch = static_cast<int>(kAlongDepth ? strides.row_stride : strides.col_stride);
    const unsigned minor = thread() % kLanes * kChunk;
#pragma unroll
    for (unsigned first = 0; first < kStepDepth; first += kThreads / kLanes) {
      const unsigned major = first | thread() / kLanes;
      const unsigned depth = kAlongDepth ? minor : major;
      const int column = step.columns[depth / kTensorSide];
      if (column < 0) continue;
      const int term = column + static_cast<int>(depth % kTensorSide);
#pragma unroll
      for (int square = 0; square < kTiling.cols / kStepDepth; ++square) {
        const int col = square * kStepDepth + static_cast<int>(kAlongDepth ? major : minor);
        // Columns past the edge reach no output, so what the stage holds there may stay.
        if (col >= cols_) continue;
        copy_async(&stage.dense[square][DenseLayout::position(major, minor)],
                   dense_ + (kAlongDepth ? Index{col} * pitch + term : Index{term} * pitch + col),
                   kAlongDepth ? 16 : 2 * lesser(cols_ - col, kChunk));
      }
    }
  }

  // A turn of all threads copies several cells, or a part of one.
  TILEMUL_DEVICE void fetch_cells(Stage& stage, const Step& step) const {
    constexpr unsigned kLanes = kSide / kChunk;
    constexpr unsigned kCopies = lesser<unsigned>(kSide * kLanes, kThreads);
    constexpr unsigned kCellsAtOnce = kThreads / kCopies;
    const Matrices<const std::byte>& values = args_.lhs.matrices;
    const auto row_stride = static_cast<int>(values.first.row_stride);
    const auto col_stride = static_cast<int>(values.first.col_stride);
    const int pitch = args_.lhs.along_depth ? row_stride : col_stride;
    const auto major = static_cast<int>(thread() % kCopies / kLanes);
    const auto minor = static_cast<int>(thread() % kLanes * kChunk);
    std::array<Cell, kTiling.capacity / kCellsAtOnce> cells;
#pragma unroll
    for (unsigned i = 0; i < cells.size(); ++i)
      cells[i] = step.cells[i * kCellsAtOnce + thread() / kCopies];
#pragma unroll
    for (unsigned i = 0; i < cells.size(); ++i) {
      if (cells[i].block < 0) continue;
      const Half* first =
          values_ + Index{cells[i].block} * static_cast<int>(values.stride) +
          (cells[i].row * row_stride + cells[i].col * col_stride + major * pitch + minor);
      auto* squares = &stage.cells[(i * kCellsAtOnce + thread() / kCopies) * kSquaresInCell];
#pragma unroll
      for (int row = 0; row < kTiling.cell_rows; row += kCopies / kLanes) {
        copy_async(&squares[row / kSide][row % kSide * kSide + CellLayout::position(major, minor)],
                   first + (row / kSide * kSide * row_stride + row % kSide * pitch), 16);
      }
    }
  }

  const BandArgs& args_;
  const Half* values_;
  const Half* dense_;
  int cols_;
};

}  // namespace tilemul::cuda
