#pragma once

// Finished sums pass through shared memory in rounds. There a warp takes a patch at a time, and its
// lanes take runs along the output's contiguous axis.

#include "cuda/kernels/bands/args.hpp"
#include "cuda/kernels/epilogue_writer.hpp"
#include "cuda/kernels/fragments.hpp"

namespace tilemul::cuda {

inline constexpr int kPatchesOfAWarp = 2;

/// Of a patch, in its band and panel.
struct Corner {
  int row;
  int col;
};

template <class Half, int kPatchRows>
class Patch {
  // It spreads a column over the banks.
  static constexpr int kPadding = 4;

 public:
  static constexpr int kRows = kPatchRows;
  static constexpr int kCols = 1024 / kRows;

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
    const unsigned lanes = (down ? kRows : kCols) / kChunk;
    const auto along = static_cast<int>(lane_index() & (lanes - 1)) * kChunk;
    const auto across =
        static_cast<int>(down ? lane_index() / (kRows / kChunk) : lane_index() / (kCols / kChunk));
    const int step = down ? kWarp / (kRows / kChunk) : kWarp / (kCols / kChunk);
    constexpr int kTurns = kRows * kCols / kChunk / kWarp;

    // Most patches are whole, and only need rounding.
    if (args.stores_plainly && strip.segment.sink == Sink::write && rows == kRows &&
        cols == kCols) {
      const MatrixRef corner = writer.column(first_col).top.at(first_row, 0);
      const Index pitch = down ? corner.col_stride : corner.row_stride;
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        const int line = across + turn * step;
        *reinterpret_cast<Pack<std::uint32_t, kChunk / 2>*>(reinterpret_cast<Half*>(corner.data) +
                                                            line * pitch + along) =
            pack_pairs<Half>(load_pack<kChunk>(&sums_[line * (lanes * kChunk + kPadding) + along]));
      }
      return;
    }
#pragma unroll 1
    for (int line = across; line < kTurns * step; line += step) {
      const int row = down ? along : line;
      const int col = down ? line : along;
      if (row >= rows || col >= cols) continue;
      writer.put(writer.column(first_col + col), first_row + row, down,
                 load_pack<kChunk>(&at(down, row, col)), {0, down ? rows - row : cols - col});
    }
  }

 private:
  Pack<float, kRows * kCols + kPadding * greater(kRows, kCols)> sums_;
};

}  // namespace tilemul::cuda
