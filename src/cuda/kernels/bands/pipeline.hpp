#pragma once

// A thread block computes one band and panel. Steps pass through a ring of stages in shared memory,
// and a Core multiplies them. Registers cannot be indexed, so it tests a bit for each possible
// cell.

#include "cuda/kernels/bands/loader.hpp"
#include "cuda/kernels/bands/patch.hpp"

namespace tilemul::cuda {

template <class Core>
class Banded {
  static constexpr BandTiling kTiling = Core::kTiling;
  static constexpr int kStages = Core::kStages;
  // The steps that are on their way, beside those that the core still reads.
  static constexpr int kAhead = kStages - Core::kStagesInUse;
  using Loader = typename Core::Loader;
  using Patch = typename Core::Patch;
  using Patches = std::array<Patch, kPatchesOfAWarp * kBandThreads / kWarp>;

  struct Pipeline {
    std::array<typename Loader::Stage, kStages> stages;
    std::array<Step, std::bit_ceil(2U * kAhead + 1)> steps;
  };

 public:
  using Args = BandArgs;
  static constexpr int kThreads = kBandThreads;
  static constexpr int kSharedBytes = greater(sizeof(Pipeline), sizeof(Patches));

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    if (first_col(args, place) >= args.size) return;
    Core core(args);
    sum(core, args, place);
    deliver(core, args, place);
  }

 private:
  static TILEMUL_DEVICE const Band& band_at(const Args& args, Place place) {
    return args.bands[static_cast<unsigned>(place.x) / args.abreast];
  }
  static TILEMUL_DEVICE Index first_col(const Args& args, Place place) {
    return (place.y * args.abreast + static_cast<unsigned>(place.x) % args.abreast) * kTiling.cols;
  }

  // A step's description is copied as far ahead of its data as those are of their use.
  static TILEMUL_DEVICE void sum(Core& core, const Args& args, Place place) {
    using Piece = Pack<std::byte, 16>;
    auto& pipeline = *reinterpret_cast<Pipeline*>(shared_memory());
    const auto described = [&](int step) -> Step& {
      return pipeline.steps[static_cast<unsigned>(step) % pipeline.steps.size()];
    };
    const auto stage = [&](int step) ->
        typename Loader::Stage& { return pipeline.stages[static_cast<unsigned>(step) % kStages]; };
    const Band band = band_at(args, place);
    const int steps = uniform(band.steps);
    const Loader loader(args, place.z, band.group, first_col(args, place));
    const auto fetch = [&](int step) {
      if (step >= 0 && step < steps) loader.fetch(stage(step), described(step));
      if (const int next = step + kAhead;
          next < steps && thread_index() < static_cast<int>(sizeof(Step) / sizeof(Piece))) {
        copy_async(
            reinterpret_cast<Piece*>(&described(next)) + thread_index(),
            reinterpret_cast<const Piece*>(args.steps + band.first_step + next) + thread_index(),
            sizeof(Piece));
      }
      commit_copies();
    };
#pragma unroll 1
    for (int step = -2 * kAhead; step < steps; ++step) {
      wait_for_copies<kAhead - 1>();
      if (args.experiment != 1) Core::publish();
      barrier();
      if (step >= 0) core.start(stage(step), described(step));
      fetch(step + kAhead);
      if (step >= 0) core.finish(args, stage(step), described(step));
    }
    core.end();
  }

  static TILEMUL_DEVICE void deliver(const Core& core, const Args& args, Place place) {
    Patches& patches = *reinterpret_cast<Patches*>(shared_memory());
    const bool down = Patch::goes_down(args);
#pragma unroll
    for (int round = 0; round < Core::kRounds; ++round) {
      barrier();
      if (down) {
        core.template give<true>(round, patches.data());
      } else {
        core.template give<false>(round, patches.data());
      }
      barrier();
#pragma unroll 1
      for (int i = 0; i < kPatchesOfAWarp; ++i) {
        const int number = warp_index() * kPatchesOfAWarp + i;
        const auto [row, col] = Core::corner_of(round, number);
        const Band& band = band_at(args, place);
        const int strip = row / kTiling.cell_rows;
        if (strip >= band.strips) continue;
        patches[number].deliver(args, place.z, args.band_strips[band.first_strip + strip],
                                row % kTiling.cell_rows, first_col(args, place) + col);
      }
    }
  }
};

}  // namespace tilemul::cuda
