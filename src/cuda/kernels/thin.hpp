#pragma once

// Products that use each loaded element too few times to stage it: low blocks, and vectors. A team
// of lanes reads straight from global memory, and adds up its lanes' sums in a fixed order.

#include "cuda/kernels/epilogue_writer.hpp"

namespace tilemul::cuda {

template <class T, int kRows, int kCols>
struct Thin {
  using Args = ProductArgs;
  using Sum = SumOf<T>;
  using Sums = std::array<Pack<Sum, kRows>, kCols>;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kSharedBytes = 0;
  // Terms whose loads are in flight together.
  static constexpr int kAhead = 4;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const int across = args.tiling.across;
    const int lanes = across * args.tiling.along;
    const Index team = place.x * (kThreads / lanes) + thread_index() / lanes;
    // Lanes without work stay for the shuffles.
    const Segment segment = args.segments[lesser(team / args.strips, args.count - 1)];
    const int row = static_cast<int>(team % args.strips) * kRows;
    const Range columns = args.columns(segment.from, segment.to);
    const Index col = columns.begin + place.y * args.tiling.cols + thread_index() % across;
    const bool has_work = team / args.strips < args.count && col < columns.end;
    const int share = thread_index() % lanes / across;

    Sums sums{};
    if (has_work) sums = sum(args, segment, place.z, row, {col, columns.end}, share);
#pragma unroll
    for (int i = 0; i < kRows * kCols; ++i) {
      sums[i / kRows][i % kRows] = sum_of_lanes(sums[i / kRows][i % kRows], across, lanes);
    }
    if (!has_work || share != 0) return;
    const EpilogueWriter<Sum> writer(args, segment, place.z);
    // The sums move up instead of an index, which would take them out of their registers.
#pragma unroll 1
    for (Index at = col; at < lesser<Index>(columns.end, col + kCols * across); at += across) {
      writer.put(writer.column(at), row, true, sums[0], {0, writer.rows() - row});
#pragma unroll
      for (int j = 0; j + 1 < kCols; ++j) sums[j] = sums[j + 1];
    }
  }

  static TILEMUL_DEVICE Sums sum(const Args& args, const Segment& segment, Index z, int row,
                                 Range columns, int share) {
    const ConstMatrixRef lhs = args.lhs.matrices.at(args.batch, z);
    const ConstMatrixRef rhs = args.rhs.matrices.at(args.batch, z, BlockRow(args, segment).group);
    // Past an edge, the last row or column is summed again, and not stored.
    std::array<const T*, kRows> rows;
    std::array<const T*, kCols> cols;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      rows[i] = reinterpret_cast<const T*>(lhs.data) +
                lesser<Index>(row + i, args.block.rows - 1) * lhs.row_stride;
    }
#pragma unroll
    for (int j = 0; j < kCols; ++j) {
      cols[j] = reinterpret_cast<const T*>(rhs.data) +
                lesser(columns.begin + j * args.tiling.across, columns.end - 1) * rhs.row_stride;
    }

    Sums sums{};
    RowCursor at(segment.begin, static_cast<int>(args.block.cols), share, args.tiling.along);
    while (at.entry < segment.end) {
      std::array<std::array<T, kRows>, kAhead> values{};
      std::array<std::array<T, kCols>, kAhead> dense{};
#pragma unroll
      for (int term = 0; term < kAhead; ++term, at.advance()) {
        const Entry entry = args.entries[lesser<Index>(at.entry, segment.end - 1)];
        const Index col = entry.column * args.block.cols + at.col;
        if (at.entry >= segment.end || col >= args.shape.cols) continue;
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          values[term][i] =
              rows[i][entry.block * args.lhs.matrices.stride + at.col * lhs.col_stride];
        }
#pragma unroll
        for (int j = 0; j < kCols; ++j) dense[term][j] = cols[j][col * rhs.col_stride];
      }
#pragma unroll
      for (int term = 0; term < kAhead; ++term) {
#pragma unroll
        for (int i = 0; i < kRows * kCols; ++i) {
          sums[i / kRows][i % kRows] +=
              cast<Sum>(values[term][i % kRows]) * cast<Sum>(dense[term][i / kRows]);
        }
      }
    }
    return sums;
  }
};

}  // namespace tilemul::cuda
