#pragma once

// Adds partials in the order that the schedule lists them. An output without partials gets zeros.

#include "cuda/kernels/epilogue_writer.hpp"

namespace tilemul::cuda {

template <class Sum>
struct Reduce {
  using Args = ProductArgs;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kSharedBytes = 0;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const Index number = place.x * (kThreads / kWarp) + warp_index();
    if (number >= args.count) return;
    const Total total = args.totals[number];
    Segment carried = total.segment;
    if (args.reads_carry) carried.sink = Sink::add;
    const EpilogueWriter<Sum> writer(args, total.segment, place.z);
    const EpilogueWriter<Sum> carry(args, carried, place.z);
    const Range columns = args.sampled ? Range{0, args.block.cols}
                                       : args.columns(total.segment.from, total.segment.to);
    const auto column_of = [&](const EpilogueWriter<Sum>& whose, Index col) {
      return args.sampled ? whose.column(total.entry, 0, static_cast<int>(col)) : whose.column(col);
    };
    const Matrices<std::byte>& partials = args.destination(Sink::partial).matrices;
    const MatrixRef first_partial = partials.at(args.batch, place.z);
    const int rows = writer.rows();
    const Index end = lesser(rows * columns.size(), (place.y + 1) * kReducedByWarp);
    for (Index element = place.y * kReducedByWarp + lane_index(); element < end; element += kWarp) {
      const bool down = writer.is_column_major();
      const auto row = static_cast<int>(down ? element % rows : element / columns.size());
      const Index col = columns.begin + (down ? element / rows : element % columns.size());
      Sum sum = args.reads_carry ? load<Sum>(column_of(carry, col).top.at(row, 0)) : 0;
      for (int at = total.segment.begin; at < total.segment.end; ++at) {
        const Source source = args.sources[at];
        const Index first_col = args.sampled ? 0 : args.columns(source.from, source.from).begin;
        sum += load<Sum>(
            first_partial.shifted(source.slot * partials.stride).at(row, col - first_col));
      }
      if (args.reads_carry && std::isnan(sum) && !args.block_rows.masks.empty())
        sum = sum_present(args, total.segment, place.z, row, col);
      writer.put(column_of(writer, col), row, sum);
    }
  }

  /// Computes one sum of S·D again without the absent elements, since their zeros turn ∞ into NaN.
  static TILEMUL_DEVICE Sum sum_present(const Args& args, const Segment& segment, Index z, int row,
                                        Index col) {
    const BlockRowList& list = args.block_rows;
    const ConstMatrixRef values = args.lhs.matrices.at(args.batch, z).at(row, 0);
    const ConstMatrixRef dense =
        args.rhs.matrices.at(args.batch, z, BlockRow(args, segment).group).at(col, 0);
    Sum sum = 0;
    for (int at = list.starts[segment.block_row];
         at < list.starts[segment.block_row + 1] && !std::isnan(sum); ++at) {
      const Entry entry = list.entries[at];
      const BlockMask mask = list.masks[entry.block];
      const Index left = entry.column * args.block.cols;
      for (Index k = 0; k < lesser(args.block.cols, args.shape.cols - left); ++k) {
        if (!mask.has(list.element(row, k))) continue;
        sum += load<Sum>(values.shifted(entry.block * args.lhs.matrices.stride).at(0, k)) *
               load<Sum>(dense.at(0, left + k));
      }
    }
    return sum;
  }
};

}  // namespace tilemul::cuda
