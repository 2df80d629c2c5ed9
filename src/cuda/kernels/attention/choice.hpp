#pragma once

// Lists the key blocks that get the most attention, from each probe's maximum and total in each
// block. backend/selection.hpp defines probes and shares.

#include "cuda/kernels/attention/args.hpp"
#include "cuda/kernels/elements.hpp"

namespace tilemul::cuda {

template <class Sum>
struct Choose {
  using Args = ChoiceArgs;
  static constexpr int kThreads = kMostAttentionWarps * kWarp;
  static constexpr int kSharedBytes = 0;

  // A lane reads only the shares that it wrote.
  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const Index number = place.x * kMostAttentionWarps + warp_index();
    if (number >= args.block_rows.size()) return;
    const Index row = args.block_rows.begin + number;
    const RowChoice choice = args.rule.choice(args.sequence, row);
    float* shares = args.shares + (place.y * args.block_rows.size() + number) * args.columns;
    find_shares(args, choice, place.y, shares);
    choose(args, choice, shares,
           args.lists + (place.y * args.rule.block_rows() + row) * args.length);
  }

  template <class Body>
  static TILEMUL_DEVICE void for_own_columns(const RowChoice& choice, const Body& body) {
    for (Index column = choice.seen.begin + lane_index(); column < choice.seen.end; column += kWarp)
      body(column);
  }

  static TILEMUL_DEVICE void find_shares(const Args& args, const RowChoice& choice, Index head,
                                         float* shares) {
    const Index first = args.rule.probes_before(args.block_rows.begin * args.rule.block.rows);
    for_own_columns(choice, [&](Index column) { shares[column] = 0; });
    for (Index probe = choice.probes.begin; probe < choice.probes.end; ++probe) {
      const auto* parts = reinterpret_cast<const Sum*>(args.parts.at(0, head, probe - first).data);
      Sum most = -kInfinity<Sum>;
      for_own_columns(
          choice, [&](Index column) { most = std::fmax(most, parts[column * args.part_stride]); });
      most = greatest_of_lanes(most, kWarp);
      const auto weight_of = [&](Index column) {
        const Sum* part = parts + column * args.part_stride;
        const Sum factor = std::exp(part[0] - (most == -kInfinity<Sum> ? 0 : most));
        return factor == 0 ? 0 : factor * part[1];
      };
      Sum total = 0;
      for_own_columns(choice, [&](Index column) { total += std::fmax(weight_of(column), Sum{0}); });
      total = sum_of_lanes(total, 1, kWarp) * static_cast<Sum>(choice.probes.size());
      for_own_columns(choice, [&](Index column) {
        shares[column] += static_cast<float>(weight_of(column) * (total == 0 ? 0 : 1 / total));
      });
    }
    for_own_columns(choice,
                    [&](Index column) { shares[column] = choice.rank(column, shares[column]); });
  }

  static TILEMUL_DEVICE void choose(const Args& args, const RowChoice& choice, const float* shares,
                                    std::int32_t* list) {
    const auto reaching = [&](float least) {
      int count = 0;
      for_own_columns(choice, [&](Index column) { count += shares[column] >= least ? 1 : 0; });
      return sum_of_lanes(count, 1, kWarp);
    };
    const Index count = lesser(lesser(choice.count, args.length),
                               reaching(static_cast<float>(args.rule.threshold)));
    // Non-negative floats sort as their bits do, so the cut-off share can be found a bit at a time.
    std::uint32_t bits = 0;
    for (std::uint32_t bit = 1U << 30U; bit != 0; bit /= 2)
      bits |= reaching(__builtin_bit_cast(float, bits | bit)) >= count ? bit : 0;
    const auto least = __builtin_bit_cast(float, bits);
    // Among equal shares, the later blocks are kept.
    Index skipped = reaching(least) - count;
    Index kept = 0;
    for (Index first = choice.seen.begin; count > 0 && first < choice.seen.end; first += kWarp) {
      const Index column = first + lane_index();
      const float share = column < choice.seen.end ? shares[column] : -1;
      const auto [ties_before, ties] = sums_up_to_lane(share == least ? 1 : 0);
      const bool stays = share > least || (share == least && ties_before >= skipped);
      const auto [before, all] = sums_up_to_lane(stays ? 1 : 0);
      if (stays) list[kept + before] = static_cast<std::int32_t>(column);
      kept += all;
      skipped -= ties;
    }
    for (Index entry = count + lane_index(); entry < args.length; entry += kWarp) list[entry] = -1;
  }
};

}  // namespace tilemul::cuda
