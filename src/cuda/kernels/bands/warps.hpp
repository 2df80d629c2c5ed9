#pragma once

// The Core of a band for any GPU: eight warps, each with a share of the strips and half the
// columns.

#include "cuda/kernels/bands/pipeline.hpp"

namespace tilemul::cuda {

template <class Half, int kCellRows>
class WarpCore {
 public:
  static constexpr BandTiling kTiling = warp_tiling(kCellRows);
  // With three, a thread block fits the 99 KB that the smallest GPUs give it.
  static constexpr int kStages = 3;
  static constexpr int kStagesInUse = 1;
  using Loader = StepLoader<Half, kTiling>;
  using Stage = typename Loader::Stage;
  using Patch = cuda::Patch<Half, kTensorSide>;

 private:
  static constexpr int kStrips = kTiling.strips_in_share();
  static constexpr int kSquares = kCellRows / kTensorSide;
  static constexpr int kWarpCols = kStepDepth;

 public:
  static constexpr int kRounds = kStrips * kSquares / kPatchesOfAWarp;

  TILEMUL_DEVICE explicit WarpCore(const BandArgs& args)
      : lhs_lane_(
            opaque(lane_in_square<Side::lhs, typename Loader::CellLayout>(args.lhs.along_depth))),
        rhs_lane_(
            opaque(lane_in_square<Side::rhs, typename Loader::DenseLayout>(args.rhs.along_depth))) {
  }

  static TILEMUL_DEVICE void publish() {}
  TILEMUL_DEVICE void start(const Stage& /*stage*/, const Step& /*step*/) {}
  TILEMUL_DEVICE void finish(const BandArgs& args, const Stage& stage, const Step& step) {
    with_flags(args.lhs.along_depth, args.rhs.along_depth,
               [&]<bool kLhs, bool kRhs>() { multiply<kLhs, kRhs>(stage, step); });
  }
  TILEMUL_DEVICE void end() {}

  template <bool kDown>
  TILEMUL_DEVICE void give(int round, Patch* patches) const {
#pragma unroll
    for (int i = 0; i < kPatchesOfAWarp; ++i) {
      for_each_in(sums_[round * kPatchesOfAWarp + i], [&](int which, int col, float sum) {
        patches[warp_index() * kPatchesOfAWarp + i].at(kDown, row_in_strip(which), col) = sum;
      });
    }
  }

  static TILEMUL_DEVICE Corner corner_of(int round, int patch) {
    const int square = round * kPatchesOfAWarp + patch % kPatchesOfAWarp;
    return {(square / kSquares * kTiling.shares + share()) * kCellRows +
                square % kSquares * kTensorSide,
            half() * kWarpCols};
  }

 private:
  // Warps w and w + 4 take turns on one tensor core, so they get different shares.
  static TILEMUL_DEVICE int share() { return warp_index() / 2; }
  static TILEMUL_DEVICE int half() { return warp_index() % 2; }

  template <bool kLhsAlongDepth, bool kRhsAlongDepth>
  TILEMUL_DEVICE void multiply(const Stage& stage, const Step& step) {
    constexpr int kCellDepth = kTiling.cell_depth();
    int first = 0;
#pragma unroll
    for (int other = 0; other + 1 < kMostShares; ++other)
      first += other < share() ? count_bits(step.masks[other]) : 0;
    std::uint32_t mask = uniform(step.masks[share()]);
#pragma unroll 1
    for (int depth = 0; mask != 0; depth += kTensorSide) {
      int cell = first;
      if (mask % (1U << kStrips) != 0) {
        std::array<Square, kWarpCols / kTensorSide> rhs;
#pragma unroll
        for (int j = 0; j < kWarpCols / kTensorSide; ++j) {
          rhs[j] = load_square<kStepDepth, kRhsAlongDepth>(stage.dense[half()].data(), rhs_lane_,
                                                           j * kTensorSide, depth);
        }
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          if ((mask >> strip & 1) == 0) continue;
#pragma unroll
          for (int i = 0; i < kSquares; ++i) {
            const Square lhs = load_square<kCellDepth, kLhsAlongDepth>(
                stage.cells[cell].data(), lhs_lane_, i * kTensorSide, depth % kCellDepth);
#pragma unroll
            for (int j = 0; j < kWarpCols / kTensorSide; ++j)
              multiply_squares<Half>(sums_[strip * kSquares + i], j, lhs, rhs[j]);
          }
          ++cell;
        }
      }
      if ((depth + kTensorSide) % kCellDepth != 0) continue;
      first = cell;
      mask >>= kStrips;
    }
  }

  // The lane's place in the first square of each factor.
  unsigned lhs_lane_;
  unsigned rhs_lane_;
  std::array<Strip<float, kWarpCols>, kStrips * kSquares> sums_{};
};

}  // namespace tilemul::cuda
