#pragma once

// The forward pass, with a streaming softmax, and the backward passes. One thread block sums each
// gradient alone. The scores are therefore computed twice, but no atomic additions are needed.

#include "cuda/kernels/attention/walk.hpp"

namespace tilemul::cuda {

/// The streaming softmax of a lane's two rows.
template <class Engine>
struct Streaming {
  using Sum = typename Engine::Sum;

  /// Turns scores into weights, and returns the factors by which earlier weights shrink.
  TILEMUL_DEVICE std::array<Sum, 2> absorb(Strip<Sum, Engine::kOthers>& scores) {
    std::array<Sum, 2> shifts = most;
    std::array<Sum, 2> factors;
    for_each_in(scores, [&](int which, int, Sum score) {
      shifts[which] = std::fmax(shifts[which], score);
    });
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Sum new_most = greatest_of_lanes(shifts[which], 4);
      shifts[which] = new_most == -kInfinity<Sum> ? 0 : new_most;
      factors[which] = Engine::exp(most[which] - shifts[which]);
      totals[which] *= factors[which];
      most[which] = new_most;
    }
    for_each_in(scores, [&](int which, int, Sum& score) {
      score = Engine::exp(score - shifts[which]);
      totals[which] += score;
    });
    return factors;
  }

  std::array<Sum, 2> most{-kInfinity<Sum>, -kInfinity<Sum>};
  /// Partial totals, over this lane's columns only.
  std::array<Sum, 2> totals{};
};

template <class Engine>
TILEMUL_DEVICE typename Engine::Sum weight_from(
    typename Engine::Sum score, const std::array<typename Engine::Sum, kStatistics>& statistics) {
  return Engine::exp(score - statistics[kShift] - statistics[kLogTotal]);
}

template <class Engine>
struct Forward {
  using Args = AttentionArgs;
  using Walker = Walk<Engine, Pass::forward>;
  using Sum = typename Engine::Sum;
  static constexpr int kThreads = kMostAttentionWarps * kWarp;
  static constexpr int kSharedBytes = Walker::kSharedBytes;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const OwnTile tile(args, place, false);
    if (tile.rows() == 0) return;
    const Range list = tile.list(tile.at.head);
    const bool is_even = args.part_keys == 0;
    const Index each =
        is_even ? round_up(ceil_div(list.size(), args.parts), Engine::kOthers) : args.part_keys;
    const Index first = (is_even ? list.begin : 0) + tile.at.part * each;
    const Range part = overlap_of(list, {first, first + each});
    redo_if_spoilt([&](bool is_careful) { return attend(tile, part, is_careful); });
  }

  static TILEMUL_DEVICE bool attend(const OwnTile& tile, Range list, bool is_careful) {
    const Args& args = tile.args;
    const Walker walk(tile, is_careful);
    typename Walker::Sums sums{};
    Streaming<Engine> softmax;
    walk.run(tile.at.head / args.sharing, list, [&](const typename Walker::Chunk& chunk) {
      const std::array<Sum, 2> factors = softmax.absorb(chunk.scores);
      for_each_in(sums, [&](int which, int, Sum& sum) { sum *= factors[which]; });
      walk.drop(chunk.scores, chunk.others);
      walk.mix(sums, chunk, chunk.scores, chunk.second);
    });

    std::array<Sum, 2> factors;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Sum total = sum_of_lanes(softmax.totals[which], 1, 4);
      factors[which] = total == 0 ? 0 : 1 / total;
      if (args.results[1].first.data != nullptr && tile.at.slab == 0 && lane_index() % 4 == 0 &&
          Walker::row(which) < tile.rows()) {
        const MatrixRef lse = tile.row_in(args.results[1], Walker::row(which))
                                  .shifted(tile.at.part * args.part_stride);
        store(lse, softmax.most[which] + (args.parts == 1 ? std::log(total) : 0));
        if (args.parts > 1) store(lse.at(0, 1), total);
      }
    }
    walk.deliver(sums, factors, args.results[0], args.others.second.width);
    return are_finite(sums);
  }
};

/// Replaces each log-sum-exp that `is_coarse` by a maximum and a total. It also computes the mean
/// again, since huge scores come from huge keys, which would magnify the rounding of the output.
template <class Engine>
struct Refine {
  using Args = AttentionArgs;
  using Walker = Walk<Engine, Pass::refine>;
  using Sum = typename Engine::Sum;
  static constexpr int kThreads = kMostAttentionWarps * kWarp;
  static constexpr int kSharedBytes = Walker::kSharedBytes;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const OwnTile tile(args, place, false);
    if (tile.rows() == 0) return;
    const auto statistics_of = [&](int which) {
      return reinterpret_cast<Sum*>(tile.row_in(args.statistics, Walker::row(which)).data);
    };
    const auto is_wanted = [&](int which) {
      return lane_index() % 4 == 0 && tile.is_present(Walker::row(which)) &&
             is_coarse(statistics_of(which)[kShift]);
    };
    if (!barrier_any(is_wanted(0) || is_wanted(1))) return;

    const Walker walk(tile, false);
    Streaming<Engine> softmax;
    std::array<Sum, 2> sums{};
    const Index key_head = tile.at.head / args.sharing;
    walk.run(key_head, tile.list(tile.at.head), [&](const typename Walker::Chunk& chunk) {
      const std::array<Sum, 2> factors = softmax.absorb(chunk.scores);
      sums = {sums[0] * factors[0], sums[1] * factors[1]};
      for_each_pair(chunk.scores, chunk.slopes, [&](int which, int, Sum weight, Sum slope) {
        sums[which] += weight == 0 ? 0 : weight * slope;
      });
    });
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const Sum total = sum_of_lanes(softmax.totals[which], 1, 4);
      Sum mean = sum_of_lanes(sums[which], 1, 4) / total;
      if (!is_wanted(which)) continue;
      if (args.dlse.first.data != nullptr)
        mean -= load<Sum>(tile.row_in(args.dlse, Walker::row(which)));
      Sum* statistics = statistics_of(which);
      statistics[kShift] = softmax.most[which];
      statistics[kLogTotal] = std::log(total);
      if (is_finite(statistics[kMean])) statistics[kMean] = mean;
    }
  }
};

/// The gradients of q and of the bias.
template <class Engine>
struct ByQueries {
  using Args = AttentionArgs;
  using Walker = Walk<Engine, Pass::by_queries>;
  using Sum = typename Engine::Sum;
  static constexpr int kThreads = kMostAttentionWarps * kWarp;
  static constexpr int kSharedBytes = Walker::kSharedBytes;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const OwnTile tile(args, place, false);
    if (tile.rows() == 0) return;
    redo_if_spoilt([&](bool is_careful) { return differentiate(tile, is_careful); });
  }

  static TILEMUL_DEVICE bool differentiate(const OwnTile& tile, bool is_careful) {
    const Args& args = tile.args;
    const Walker walk(tile, is_careful);
    typename Walker::Sums dq{};
    const Index key_head = tile.at.head / args.sharing;
    walk.run(key_head, tile.list(tile.at.head), [&](const typename Walker::Chunk& chunk) {
      for_each_pair(chunk.scores, chunk.slopes, [&](int which, int, Sum score, Sum& slope) {
        slope *= weight_from<Engine>(score, walk.statistics(which));
        slope = score == -kInfinity<Sum> ? 0 : slope;
      });
      // The first attempt gets the slopes right, so a careful one must not add them again.
      if (args.dbias.blocks.first.data != nullptr && tile.at.slab == 0 && !is_careful) {
        walk.template for_each_bias<Sum>(args.dbias, key_head, chunk.others, chunk.slopes,
                                         [](Sum slope, Sum& sum) { sum += slope; });
      }
      walk.mix(dq, chunk, chunk.slopes, chunk.first);
    });
    const auto scale = static_cast<Sum>(args.scale);
    walk.deliver(dq, {scale, scale}, args.results[0], args.own.first.width);
    return are_finite(dq);
  }
};

/// The gradients of k and v, summed over the heads that share them.
template <class Engine>
struct ByKeys {
  using Args = AttentionArgs;
  using Walker = Walk<Engine, Pass::by_keys>;
  using Sum = typename Engine::Sum;
  static constexpr int kThreads = kMostAttentionWarps * kWarp;
  static constexpr int kSharedBytes = Walker::kSharedBytes;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const OwnTile tile(args, place, true);
    if (tile.rows() == 0) return;
    redo_if_spoilt([&](bool is_careful) { return differentiate(tile, is_careful); });
  }

  static TILEMUL_DEVICE bool differentiate(const OwnTile& tile, bool is_careful) {
    const Args& args = tile.args;
    const Walker walk(tile, is_careful);
    typename Walker::Sums dk{};
    typename Walker::Sums dv{};
    for (Index head = tile.at.head * args.sharing; head < (tile.at.head + 1) * args.sharing;
         ++head) {
      walk.run(head, tile.list(head), [&](const typename Walker::Chunk& chunk) {
        for_each_pair(chunk.scores, chunk.slopes, [&](int, int query, Sum& score, Sum& slope) {
          score = weight_from<Engine>(score, chunk.others[query].statistics);
          slope *= score;
        });
        walk.drop(chunk.scores, chunk.others);
        walk.mix(dv, chunk, chunk.scores, chunk.second);
        walk.mix(dk, chunk, chunk.slopes, chunk.first);
      });
    }
    const auto scale = static_cast<Sum>(args.scale);
    const bool is_clean = are_finite(dk) && are_finite(dv);
    walk.deliver(dk, {scale, scale}, args.results[0], args.own.first.width);
    walk.deliver(dv, {1, 1}, args.results[1], args.own.second.width);
    return is_clean;
  }
};

template <class Engine>
Kernel<AttentionArgs> attention_kernel(Pass pass) {
  if (pass == Pass::forward) return kernel_of<Forward<Engine>>();
  if (pass == Pass::refine) return kernel_of<Refine<Engine>>();
  return pass == Pass::by_queries ? kernel_of<ByQueries<Engine>>() : kernel_of<ByKeys<Engine>>();
}

}  // namespace tilemul::cuda
