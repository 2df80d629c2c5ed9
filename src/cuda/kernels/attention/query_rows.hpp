#pragma once

// Small steps on each query's results: merging the parts, and preparing the backward passes.

#include "cuda/kernels/attention/args.hpp"
#include "cuda/kernels/elements.hpp"

namespace tilemul::cuda {

template <class Sum>
struct QueryRows {
  using Args = QueryRowsArgs;
  static constexpr int kThreads = kMostAttentionWarps * kWarp;
  static constexpr int kSharedBytes = 0;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    place.x = place.x * kMostAttentionWarps + warp_index();
    if (place.x >= args.queries) return;
    if (args.operation == Args::merge) return merge(args, place);
    prepare(args, place);
  }

  template <class Byte>
  static TILEMUL_DEVICE BasicMatrixRef<Byte> row_in(const Heads<Byte>& heads, Place place) {
    return heads.at(place.z, place.y, place.x);
  }

  static TILEMUL_DEVICE void merge(const Args& args, Place place) {
    const auto in_part = [&](const Heads<const std::byte>& heads, int part, Index col) {
      return load<Sum>(row_in(heads, place).shifted(part * args.part_stride).at(0, col));
    };
    Sum most = -kInfinity<Sum>;
    for (int part = lane_index(); part < args.parts; part += kWarp)
      most = std::fmax(most, in_part(args.lse, part, 0));
    most = greatest_of_lanes(most, kWarp);
    const Sum shift = most == -kInfinity<Sum> ? 0 : most;
    const auto weight_of = [&](int part) {
      return in_part(args.lse, part, 1) * std::exp(in_part(args.lse, part, 0) - shift);
    };
    Sum total = 0;
    for (int part = lane_index(); part < args.parts; part += kWarp) total += weight_of(part);
    total = sum_of_lanes(total, 1, kWarp);
    for (Index col = lane_index(); col < args.width; col += kWarp) {
      Sum sum = 0;
      for (int part = 0; part < args.parts; ++part) {
        sum += weight_of(part) * in_part(args.out, part, col);
      }
      store<Sum>(row_in(args.results[0], place).at(0, col), total == 0 ? 0 : sum / total);
    }
    if (lane_index() != 0 || args.results[1].first.data == nullptr) return;
    store(row_in(args.results[1], place), most + std::log(total));
  }

  static TILEMUL_DEVICE void prepare(const Args& args, Place place) {
    const ConstMatrixRef out = row_in(args.out, place);
    const ConstMatrixRef dout = row_in(args.dout, place);
    Sum mean = 0;
    for (Index col = lane_index(); col < args.width; col += kWarp) {
      mean += load<Sum>(out.at(0, col)) * load<Sum>(dout.at(0, col));
    }
    mean = sum_of_lanes(mean, 1, kWarp);
    if (lane_index() != 0) return;
    if (args.dlse.first.data != nullptr) mean -= load<Sum>(row_in(args.dlse, place));
    const Sum lse = load<Sum>(row_in(args.lse, place));
    Sum* statistics = reinterpret_cast<Sum*>(row_in(args.results[0], place).data);
    // A query that sees no key gets a shift of +∞, since its scores of −∞ minus −∞ would be NaN.
    statistics[kShift] = lse == -kInfinity<Sum> ? kInfinity<Sum> : lse;
    statistics[kLogTotal] = 0;
    statistics[kMean] = mean;
  }
};

}  // namespace tilemul::cuda
