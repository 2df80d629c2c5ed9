#pragma once

// Eight warps multiply a band by a panel. Each takes a share of the strips and half of the columns.
// Registers cannot be indexed at run time, so a warp tests a bit for each cell that it might have.

#include "cuda/kernels/bands/loader.hpp"
#include "cuda/kernels/bands/patch.hpp"

namespace tilemul::cuda {

template <class Half, int kCellRows>
class WarpBand {
 public:
  using Args = BandArgs;
  static constexpr int kThreads = 8 * kWarp;

 private:
  static constexpr BandTiling kTiling = band_tiling(kCellRows);
  static constexpr int kStrips = kTiling.strips_in_share();
  static constexpr int kSquares = kCellRows / kTensorSide;
  static constexpr int kWarpCols = kStepDepth;
  // With three stages, a thread block fits the 99 KB of shared memory that the smallest GPUs allow.
  static constexpr int kStages = 3;
  static constexpr int kAhead = kStages - 1;
  static constexpr int kPatchesAtOnce = 2;
  using Loader = StepLoader<Half, kCellRows, kThreads>;
  using Sums = std::array<Strip<float, kWarpCols>, kStrips * kSquares>;
  using WarpPatch = Patch<kTensorSide, kWarpCols>;
  using Patches = std::array<std::array<WarpPatch, kPatchesAtOnce>, kThreads / kWarp>;

  // The lane's offset in the first 16×16 square of each factor.
  struct Lane {
    unsigned lhs;
    unsigned rhs;
  };

  struct Pipeline {
    std::array<typename Loader::Stage, kStages> stages;
    std::array<Step, 4 * kAhead> steps;
  };

 public:
  static constexpr int kSharedBytes = greater(sizeof(Pipeline), sizeof(Patches));

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    if (first_col(args, place) >= args.size) return;
    Sums sums{};
    sum(sums, args, place);
    deliver(sums, args, place);
  }

 private:
  static TILEMUL_DEVICE const Band& band_at(const Args& args, Place place) {
    return args.bands[place.x / args.abreast];
  }
  static TILEMUL_DEVICE Index first_col(const Args& args, Place place) {
    return (place.y * args.abreast + place.x % args.abreast) * kTiling.cols;
  }
  // Warps w and w + 4 take turns on one tensor core, so they get different shares.
  static TILEMUL_DEVICE int share() { return warp_index() / 2; }
  static TILEMUL_DEVICE int half() { return warp_index() % 2; }

  // A step's description is copied two turns before its data, and the data two turns before use.
  static TILEMUL_DEVICE void sum(Sums& sums, const Args& args, Place place) {
    using Piece = Pack<std::byte, 16>;
    auto& pipeline = *reinterpret_cast<Pipeline*>(shared_memory());
    const auto described = [&](int step) -> Step& {
      return pipeline.steps[static_cast<unsigned>(step) % pipeline.steps.size()];
    };
    const auto stage = [&](int step) ->
        typename Loader::Stage& { return pipeline.stages[static_cast<unsigned>(step) % kStages]; };
    const Band band = band_at(args, place);
    const Loader loader(args, place.z, band.group, first_col(args, place));
    const Lane lane{
        opaque(lane_in_square<Side::lhs, typename Loader::CellLayout>(args.lhs.along_depth)),
        opaque(lane_in_square<Side::rhs, typename Loader::DenseLayout>(args.rhs.along_depth))};
#pragma unroll 1
    for (int fetched = -kAhead; fetched < band.steps + kAhead; ++fetched) {
      wait_for_copies<kAhead - 1>();
      barrier();
      if (fetched >= 0 && fetched < band.steps) loader.fetch(stage(fetched), described(fetched));
      if (const int next = fetched + kAhead;
          next < band.steps && thread_index() < static_cast<int>(sizeof(Step) / sizeof(Piece))) {
        copy_async(
            reinterpret_cast<Piece*>(&described(next)) + thread_index(),
            reinterpret_cast<const Piece*>(args.steps + band.first_step + next) + thread_index(),
            sizeof(Piece));
      }
      commit_copies();
      if (fetched < kAhead) continue;
      with_flags(args.lhs.along_depth, args.rhs.along_depth, [&]<bool kLhs, bool kRhs>() {
        multiply<kLhs, kRhs>(sums, lane, stage(fetched - kAhead), described(fetched - kAhead));
      });
    }
  }

  template <bool kLhsAlongDepth, bool kRhsAlongDepth>
  static TILEMUL_DEVICE void multiply(Sums& sums, Lane lane, const typename Loader::Stage& stage,
                                      const Step& step) {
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
          rhs[j] = load_square<kStepDepth, kRhsAlongDepth>(stage.dense[half()].data(), lane.rhs,
                                                           j * kTensorSide, depth);
        }
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          if ((mask >> strip & 1) == 0) continue;
#pragma unroll
          for (int i = 0; i < kSquares; ++i) {
            const Square lhs = load_square<kCellDepth, kLhsAlongDepth>(
                stage.cells[cell].data(), lane.lhs, i * kTensorSide, depth % kCellDepth);
#pragma unroll
            for (int j = 0; j < kWarpCols / kTensorSide; ++j)
              multiply_squares<Half>(sums[strip * kSquares + i], j, lhs, rhs[j]);
          }
          ++cell;
        }
      }
      if ((depth + kTensorSide) % kCellDepth != 0) continue;
      first = cell;
      mask >>= kStrips;
    }
  }

  static TILEMUL_DEVICE void deliver(Sums& sums, const Args& args, Place place) {
    auto& patches = (*reinterpret_cast<Patches*>(shared_memory()))[warp_index()];
    const bool down = WarpPatch::goes_down(args);
#pragma unroll 1
    for (int first = 0; first < kStrips * kSquares; first += kPatchesAtOnce) {
      barrier();
#pragma unroll
      for (int i = 0; i < kPatchesAtOnce; ++i) {
        for_each_in(sums[i], [&](int which, int col, float sum) {
          patches[i].at(down, row_in_strip(which), col) = sum;
        });
      }
      // Shifting the sums, instead of indexing them, frees the registers that the epilogue needs.
#pragma unroll
      for (int i = kPatchesAtOnce; i < kStrips * kSquares; ++i) sums[i - kPatchesAtOnce] = sums[i];
#pragma unroll
      for (int i = 1; i <= kPatchesAtOnce; ++i) sums[kStrips * kSquares - i] = {};
      barrier();
#pragma unroll 1
      for (int i = 0; i < kPatchesAtOnce; ++i) {
        const Band& band = band_at(args, place);
        const int strip = (first + i) / kSquares * kTiling.shares + share();
        if (strip >= band.strips) break;
        patches[i].deliver(args, place.z, args.band_strips[band.first_strip + strip],
                           (first + i) % kSquares * kTensorSide,
                           first_col(args, place) + half() * kWarpCols);
      }
    }
  }
};

}  // namespace tilemul::cuda
