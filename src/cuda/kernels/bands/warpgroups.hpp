#pragma once

// The Core of a band for Hopper: two warpgroups, each with all the strips and half the columns.
// Its products have 64 rows and any number of columns, so they compute the transpose, Dᵀ·Sᵀ.

#include "cuda/kernels/bands/pipeline.hpp"
#include "cuda/kernels/warpgroup.hpp"

namespace tilemul::cuda {

template <class Half, int kCellRows, bool kLhsAlongDepth, bool kRhsAlongDepth>
class WarpgroupCore {
 public:
  static constexpr BandTiling kTiling = warpgroup_tiling(kCellRows);
  using Loader = StepLoader<Half, kTiling>;
  using Stage = typename Loader::Stage;
  static constexpr int kStages = (200 << 10) / sizeof(Stage);
  // Products behind branches can only be waited for all together.
  static constexpr int kStagesInUse = kTiling.strips == 1 ? 2 : 1;
  using Patch = cuda::Patch<Half, lesser(kCellRows, 32)>;

 private:
  static constexpr int kGroupWarps = 4;
  // Of 64 columns, for each warpgroup.
  static constexpr int kPieces = kTiling.cols / kStepDepth / 2;
  static constexpr int kBandRows = kTiling.strips * kCellRows;
  static constexpr int kRoundRows = 128;

 public:
  static constexpr int kRounds = kPieces * kBandRows / kRoundRows;

  TILEMUL_DEVICE explicit WarpgroupCore(const BandArgs& /*args*/) { pin(sums_); }

  static TILEMUL_DEVICE void publish() { publish_to_tensor_cores(); }

  TILEMUL_DEVICE void start(const Stage& stage, const Step& step) {
    const auto* dense = &stage.dense[uniform(warp_index() / kGroupWarps) * kPieces];
    const auto* cell = stage.cells.data();
    std::array<std::uint32_t, kTiling.shares> masks;
#pragma unroll
    for (int share = 0; share < kTiling.shares; ++share)
      masks[share] = kTiling.strips == 1 ? 1 : uniform(step.masks[share]);
    begin_products();
#pragma unroll
    for (int i = 0; i < kTiling.strips * kTiling.slices(); ++i) {
      constexpr int kStrips = kTiling.strips_in_share();
      const int share = i / (kStrips * kTiling.slices());
      const int bit = i % (kStrips * kTiling.slices());
      if ((masks[share] >> bit & 1) == 0) continue;
      multiply(bit % kStrips * kTiling.shares + share, dense, bit / kStrips * kTiling.cell_depth(),
               cell->data());
      cell += kCellRows / kTiling.cell_depth();
    }
    commit_products();
  }

  TILEMUL_DEVICE void finish(const BandArgs& /*args*/, const Stage& /*stage*/,
                             const Step& /*step*/) {
    if constexpr (kStagesInUse == 1) wait_for_products<0>();
    if constexpr (kStagesInUse == 2) wait_for_products<1>();
  }

  TILEMUL_DEVICE void end() {
    if constexpr (kStagesInUse > 1) wait_for_products<0>();
    pin(sums_);
  }

  /// A round has 128 rows and 64 columns from each warpgroup.
  template <bool kDown>
  TILEMUL_DEVICE void give(int round, Patch* patches) const {
    constexpr int kAcross = kStepDepth / Patch::kCols;
    const int col = warp_index() % kGroupWarps * kTensorSide + row_in_strip(0);
    patches += warp_index() / kGroupWarps * kGroupWarps * kPatchesOfAWarp + col / Patch::kCols;
#pragma unroll
    for (int i = 0; i < kRoundRows / 2; ++i) {
      const int top = i / 4 * 8;
      patches[top / Patch::kRows * kAcross].at(
          kDown, top % Patch::kRows + lane_index() % 4 * 2 + i % 2,
          col % Patch::kCols + i % 4 / 2 * 8) = sums_[round * kRoundRows / 8 + i / 4][i % 4];
    }
  }

  static TILEMUL_DEVICE Corner corner_of(int round, int patch) {
    constexpr int kAcross = kStepDepth / Patch::kCols;
    constexpr int kInGroup = kGroupWarps * kPatchesOfAWarp;
    const int piece = patch / kInGroup * kPieces + round * kRoundRows / kBandRows;
    return {round * kRoundRows % kBandRows + patch % kInGroup / kAcross * Patch::kRows,
            piece * kStepDepth + patch % kAcross * Patch::kCols};
  }

 private:
  template <int kCols, bool kAlongDepth>
  static TILEMUL_DEVICE SharedMatrix from_depth(const Half* tile, int depth) {
    return {tile + (kAlongDepth ? depth : depth * kCols), 2 * kCols};
  }

  template <class DenseTile>
  TILEMUL_DEVICE void multiply(int strip, const DenseTile* dense, int first_depth,
                               const Half* cell) {
#pragma unroll
    for (int depth = 0; depth < kTiling.cell_depth(); depth += kTensorSide) {
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        start_product<Half, kCellRows, kRhsAlongDepth, kLhsAlongDepth>(
            &sums_[(piece * kBandRows + strip * kCellRows) / 8],
            from_depth<kStepDepth, kRhsAlongDepth>(dense[piece].data(), first_depth + depth),
            from_depth<kTiling.cell_depth(), kLhsAlongDepth>(cell, depth));
      }
    }
  }

  Strip<float, kPieces * kBandRows> sums_{};
};

}  // namespace tilemul::cuda
