#pragma once

// Converts lists of key blocks into a pattern's block rows, without leaving the device.

#include "cuda/kernels/attention/args.hpp"
#include "cuda/kernels/elements.hpp"

namespace tilemul::cuda {

struct ListSteps {
  using Args = ListArgs;
  static constexpr int kThreads = kMostAttentionWarps * kWarp;
  static constexpr int kSharedBytes = 0;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    if (args.operation == Args::tidy)
      return tidy(args, place.x * kMostAttentionWarps + warp_index());
    const Index column = place.x * kThreads + thread_index();
    std::int32_t* starts = args.transposed_starts + place.y * (args.lists.columns + 1);
    if (args.operation == Args::add_up) {
      if (column == 0) add_up(args.lists, place.y, starts);
    } else if (column < args.lists.columns) {
      gather(args, place.y, column, starts[column]);
    }
  }

  // Each lane marks 32 columns in a bitmap. Reading the bits back sorts the list, and drops entries
  // that are repeated or out of range.
  static TILEMUL_DEVICE void tidy(const Args& args, Index row) {
    const Lists& lists = args.lists;
    if (row >= lists.groups() * lists.per_group()) return;
    const std::int32_t* given = lists.row(row);
    Entry* const entries = args.entries + row * lists.length();
    Index kept = 0;
    for (Index window = 0; window < lists.columns; window += kWarp * kWarp) {
      const Index first = window + Index{lane_index()} * kWarp;
      const Extent own{0, bounded(lists.columns - first, kWarp)};
      std::uint32_t bits = 0;
      for (Index entry = 0; entry < lists.length(); ++entry) {
        const int bit = bounded(given[entry * lists.strides[3]] - first + 1, kWarp + 1) - 1;
        bits |= own.holds(bit) ? 1U << bit : 0;
      }
      const auto [before, all] = sums_up_to_lane(count_bits(bits));
      Entry* next = entries + kept + before;
      for (int bit = 0; bit < kWarp; ++bit) {
        if ((bits >> bit & 1) != 0) *next++ = {0, static_cast<std::int32_t>(first + bit)};
      }
      kept += all;
    }
    for (Index entry = kept + lane_index(); entry < lists.length(); entry += kWarp)
      entries[entry] = {0, std::numeric_limits<std::int32_t>::max()};
    if (lane_index() != 0) return;
    if (row == 0) args.starts[0] = 0;
    args.starts[row + 1] = static_cast<std::int32_t>((row + 1) * lists.length());
  }

  // `count` counts the lists that hold this column. `fill` writes their numbers from `start` on.
  static TILEMUL_DEVICE void gather(const Args& args, Index group, Index column,
                                    std::int32_t& start) {
    const Index length = args.lists.length();
    std::int32_t found = 0;
    for (std::int32_t row = 0; row < args.lists.per_group(); ++row) {
      const Entry* list = args.entries + (group * args.lists.per_group() + row) * length;
      const Index place = first_from(list, length, column);
      if (place == length || list[place].column != column) continue;
      if (args.operation == Args::fill) args.transposed_entries[start + found] = {0, row};
      ++found;
    }
    if (args.operation == Args::count) start = found;
  }

  static TILEMUL_DEVICE void add_up(const Lists& lists, Index group, std::int32_t* starts) {
    auto next = static_cast<std::int32_t>(group * lists.per_group() * lists.length());
    for (Index column = 0; column < lists.columns; ++column) {
      const std::int32_t count = starts[column];
      starts[column] = next;
      next += count;
    }
    starts[lists.columns] = next;
  }
};

}  // namespace tilemul::cuda
