#pragma once

// Copies a step into shared memory. Each factor keeps the contiguous axis that it has in global
// memory, where its rows must start at multiples of 16 bytes.

#include "cuda/kernels/bands/args.hpp"
#include "cuda/kernels/fragments.hpp"

namespace tilemul::cuda {

template <class Half, int kCellRows, int kThreads>
class StepLoader {
  static constexpr BandTiling kTiling = band_tiling(kCellRows);
  static constexpr int kCellElements = kCellRows * kTiling.cell_depth();

 public:
  /// A stage holds the dense operand in squares of 64 × 64.
  using DenseLayout = Swizzled<kStepDepth>;
  using CellLayout = Swizzled<kTiling.cell_depth()>;
  struct Stage {
    std::array<Pack<Half, kStepDepth * kStepDepth>, kTiling.cols / kStepDepth> dense;
    std::array<Pack<Half, kCellElements>, kTiling.capacity> cells;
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
        // Columns past the edge reach no output, so stale data may stay there.
        if (col >= cols_) continue;
        copy_async(&stage.dense[square][DenseLayout::position(major, minor)],
                   dense_ + (kAlongDepth ? Index{col} * pitch + term : Index{term} * pitch + col),
                   kAlongDepth ? 16 : 2 * lesser(cols_ - col, kChunk));
      }
    }
  }

  TILEMUL_DEVICE void fetch_cells(Stage& stage, const Step& step) const {
    constexpr unsigned kLanes = kTiling.cell_depth() / kChunk;
    constexpr unsigned kCopies = kCellElements / kChunk;
    const Matrices<const std::byte>& values = args_.lhs.matrices;
    const auto row_stride = static_cast<int>(values.first.row_stride);
    const auto col_stride = static_cast<int>(values.first.col_stride);
    const unsigned major = thread() % kCopies / kLanes;
    const unsigned minor = thread() % kLanes * kChunk;
    const int own = static_cast<int>(major) * (args_.lhs.along_depth ? row_stride : col_stride) +
                    static_cast<int>(minor);
#pragma unroll
    for (unsigned first = 0; first < kTiling.capacity; first += kThreads / kCopies) {
      const unsigned number = first | thread() / kCopies;
      const Cell cell = step.cells[number];
      if (cell.block < 0) continue;
      copy_async(&stage.cells[number][CellLayout::position(major, minor)],
                 values_ + Index{cell.block} * static_cast<int>(values.stride) +
                     (cell.row * row_stride + cell.col * col_stride + own),
                 16);
    }
  }

  const BandArgs& args_;
  const Half* values_;
  const Half* dense_;
  int cols_;
};

}  // namespace tilemul::cuda
