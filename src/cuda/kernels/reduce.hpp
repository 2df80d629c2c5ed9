#pragma once

// Adds partials in the order that the schedule lists them. Without any, it stores zeros.

#include "cuda/kernels/outlet.hpp"

namespace tilemul::cuda {

template <class Sum>
struct Reduce {
  using Job = ProductJob;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kSharedBytes = 0;

  static TILEMUL_DEVICE void run(const Job& job, Place place) {
    const Index number = place.x * (kThreads / kWarp) + warp_index();
    if (number >= job.count) return;
    const Total total = job.totals[number];
    Segment carried = total.segment;
    if (job.reads_carry) carried.sink = Sink::add;
    const Outlet<Sum> outlet(job, total.segment, place.z);
    const Outlet<Sum> carry(job, carried, place.z);
    const Range columns =
        job.sampled ? Range{0, job.block.cols} : job.columns(total.segment.from, total.segment.to);
    const auto column_of = [&](const Outlet<Sum>& whose, Index col) {
      return job.sampled ? whose.column(total.entry, 0, static_cast<int>(col)) : whose.column(col);
    };
    const Matrices<std::byte>& partials = job.destination(Sink::partial).matrices;
    const Tile first_partial = partials.at(job.batch, place.z);
    const int rows = outlet.rows();
    const Index end = lesser(rows * columns.size(), (place.y + 1) * kReducedByWarp);
    for (Index element = place.y * kReducedByWarp + lane_index(); element < end; element += kWarp) {
      const bool down = outlet.is_column_major();
      const auto row = static_cast<int>(down ? element % rows : element / columns.size());
      const Index col = columns.begin + (down ? element / rows : element % columns.size());
      Sum sum = job.reads_carry ? load<Sum>(column_of(carry, col).tile.at(row, 0)) : 0;
      for (int at = total.segment.begin; at < total.segment.end; ++at) {
        const Source source = job.sources[at];
        const Index first_col = job.sampled ? 0 : job.columns(source.from, source.from).begin;
        sum += load<Sum>(
            first_partial.shifted(source.slot * partials.stride).at(row, col - first_col));
      }
      outlet.put(column_of(outlet, col), row, sum);
    }
  }
};

}  // namespace tilemul::cuda
