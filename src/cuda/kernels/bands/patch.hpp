#pragma once

// A warp stores its finished sums through shared memory, so that its lanes can write runs along the
// output's contiguous axis.

#include "cuda/kernels/bands/args.hpp"
#include "cuda/kernels/epilogue_writer.hpp"
#include "cuda/kernels/fragments.hpp"

namespace tilemul::cuda {

template <int kRows, int kCols>
class Patch {
  // The padding spreads a column over the banks of shared memory.
  static constexpr int kPadding = 4;

 public:
  /// Whether runs go down the columns.
  static TILEMUL_DEVICE bool goes_down(const BandArgs& args) {
    const MatrixRef& out = args.destinations[0].matrices.first;
    return out.row_stride == 1 && out.col_stride != 1;
  }

  TILEMUL_DEVICE float& at(bool down, int row, int col) {
    return sums_[down ? col * (kRows + kPadding) + row : row * (kCols + kPadding) + col];
  }

  /// `first_row` counts from the top of the strip.
  TILEMUL_DEVICE void deliver(const BandArgs& args, Index z, const BandStrip& strip, int first_row,
                              Index first_col) {
    const EpilogueWriter<float> writer(args, strip.segment, z);
    const bool down = goes_down(args);
    first_row += strip.row;
    const int rows = bounded(writer.rows() - first_row, kRows);
    const int cols = bounded(args.size - first_col, kCols);
#pragma unroll 1
    for (int run = lane_index(); run < kRows * kCols / kChunk; run += kWarp) {
      const int row = down ? run % (kRows / kChunk) * kChunk : run / (kCols / kChunk);
      const int col = down ? run / (kRows / kChunk) : run % (kCols / kChunk) * kChunk;
      if (row >= rows || col >= cols) continue;
      writer.put(writer.column(first_col + col), first_row + row, down,
                 load_pack<kChunk>(&at(down, row, col)), {0, down ? rows - row : cols - col});
    }
  }

 private:
  Pack<float, kRows * kCols + kPadding * greater(kRows, kCols)> sums_;
};

}  // namespace tilemul::cuda
