#pragma once

// Products that use each loaded element too few times to put it in shared memory: blocks of few
// rows, and vectors. A team of lanes reads from global memory, and adds its sums in a fixed order.

#include "cuda/kernels/epilogue_writer.hpp"

namespace tilemul::cuda {

/// A lane takes kRun neighbouring terms at a time: one term, or in decoding 16 bytes of them.
template <class T, int kRows, int kCols, int kRun = 1>
struct Thin {
  using Args = ProductArgs;
  using Sum = SumOf<T>;
  using Sums = std::array<Pack<Sum, kRows>, kCols>;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kSharedBytes = 0;
  using Run = Pack<T, kRun>;
  // How many runs have their loads in flight together.
  static constexpr int kAhead = kRun > 1 && kCols > 1 ? 2 : 4;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const int across = args.tiling.across;
    const int lanes = across * args.tiling.along;
    const Index team = place.x * (kThreads / lanes) + thread_index() / lanes;
    // Lanes without work do not return, since all lanes must take part in the shuffles.
    const Segment segment = args.segments[lesser(team / args.strips, args.count - 1)];
    const int row = static_cast<int>(team % args.strips) * kRows;
    const Range columns = args.columns(segment.from, segment.to);
    const Index col = columns.begin + place.y * args.tiling.cols + thread_index() % across;
    const bool has_work = team / args.strips < args.count && col < columns.end;
    const int share = thread_index() % lanes / across;

    Sums sums{};
    if (has_work) {
      const bool is_whole =
          kRun == 1 || (args.lhs.has_aligned_terms() && args.rhs.has_aligned_terms() &&
                        args.shape.cols % kRun == 0);
      sums = is_whole ? sum<true>(args, segment, place.z, row, {col, columns.end}, share)
                      : sum<false>(args, segment, place.z, row, {col, columns.end}, share);
    }
#pragma unroll
    for (int i = 0; i < kRows * kCols; ++i) {
      sums[i / kRows][i % kRows] = sum_of_lanes(sums[i / kRows][i % kRows], across, lanes);
    }
    if (!has_work || share != 0) return;
    const EpilogueWriter<Sum> writer(args, segment, place.z);
    // The sums are shifted down the array, since indexing them would force them out of registers.
#pragma unroll 1
    for (Index at = col; at < lesser<Index>(columns.end, col + kCols * across); at += across) {
      writer.put(writer.column(at), row, true, sums[0], {0, writer.rows() - row});
#pragma unroll
      for (int j = 0; j + 1 < kCols; ++j) sums[j] = sums[j + 1];
    }
  }

  // Both kinds of load give the sums the same terms in the same order, and so the same bits.
  template <bool kIsWhole>
  static TILEMUL_DEVICE Run load_run(const T* first, Index stride, Index left) {
    if constexpr (kIsWhole) {
      return load_pack<kRun>(first);
    } else {
      Run run;
#pragma unroll
      for (int k = 0; k < kRun; ++k) run[k] = k < left ? first[k * stride] : T{};
      return run;
    }
  }

  template <bool kIsWhole>
  static TILEMUL_DEVICE Sums sum(const Args& args, const Segment& segment, Index z, int row,
                                 Range columns, int share) {
    const int group = BlockRow(args, segment).group;
    const ConstMatrixRef lhs =
        args.lhs.matrices.at(args.batch, z).shifted(group * args.groups.block_stride);
    const ConstMatrixRef rhs = args.rhs.matrices.at(args.batch, z, group);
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
    constexpr int kTerms = kIsWhole ? kAhead : 1;
    RowCursor at(segment.begin, static_cast<int>(args.block.cols) / kRun, share, args.tiling.along);
    while (at.entry < segment.end) {
      std::array<std::array<Run, kRows>, kTerms> values{};
      std::array<std::array<Run, kCols>, kTerms> dense{};
#pragma unroll
      for (int term = 0; term < kTerms; ++term, at.advance()) {
        const Entry entry = args.entries[lesser<Index>(at.entry, segment.end - 1)];
        const Index within = Index{at.col} * kRun;
        const Index col = entry.column * args.block.cols + within;
        const Index left = args.shape.cols - col;
        if (at.entry >= segment.end || left <= 0) continue;
        const Index offset = entry.block * args.lhs.matrices.stride + within * lhs.col_stride;
#pragma unroll
        for (int i = 0; i < kRows; ++i)
          values[term][i] = load_run<kIsWhole>(rows[i] + offset, lhs.col_stride, left);
#pragma unroll
        for (int j = 0; j < kCols; ++j)
          dense[term][j] = load_run<kIsWhole>(cols[j] + col * rhs.col_stride, rhs.col_stride, left);
      }
#pragma unroll
      for (int term = 0; term < kTerms * kRun; ++term) {
#pragma unroll
        for (int i = 0; i < kRows * kCols; ++i) {
          sums[i / kRows][i % kRows] += cast<Sum>(values[term / kRun][i % kRows][term % kRun]) *
                                        cast<Sum>(dense[term / kRun][i / kRows][term % kRun]);
        }
      }
    }
    return sums;
  }
};

}  // namespace tilemul::cuda
