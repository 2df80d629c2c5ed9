#pragma once

// A thread block that takes one low block row spends its time loading the dense operand. So it may
// take a *band* of block rows instead, and load each of the dense operand's rows once for them all.
//
// Blocks are cut into *cells*, and so block rows into *strips*. The band's sum goes in *steps*: a
// few *slices* of the summed axis, each as deep as a cell, with the cells that lie in them.
//
//                slice 0   slice 1      only columns that the band uses become slices
//     strip 0   [ cell 0 ][        ]
//     strip 1   [        ][ cell 2 ]    ×   [ 64 rows of the dense operand, a panel wide ]
//     strip 2   [ cell 1 ][ cell 3 ]

#include <optional>

#include "cuda/model/tiling.hpp"

namespace tilemul {

/// Halves in 128 bytes, which is a line of the caches and all the banks of shared memory.
inline constexpr int kStepDepth = 64;
inline constexpr int kMostCellsInStep = 32;
inline constexpr int kMostShares = 4;

struct BandTiling {
  int cell_rows;
  int strips;
  /// The columns of a panel.
  int cols;
  /// The most cells in a step.
  int capacity;
  /// Strips are dealt out in turn to so many sets of warps.
  int shares;

  [[nodiscard]] constexpr int cell_depth() const { return std::min(cell_rows, kStepDepth); }
  [[nodiscard]] constexpr int slices() const { return kStepDepth / cell_depth(); }
  [[nodiscard]] constexpr int strips_in_share() const { return strips / shares; }
};

/// 384 × 128 sums take three quarters of a multiprocessor's registers. A step has room for a third
/// of its cells, which is as many bytes as its part of the dense operand.
constexpr BandTiling band_tiling(int cell_rows) {
  return {cell_rows, 384 / cell_rows, 128, 8192 / (cell_rows * cell_rows), kMostShares};
}

/// If bands can run the product at all.
std::optional<BandTiling> choose_band_tiling(const CanonicalProblem& form);

/// The estimated cycles of one band and panel: with so many rows, so much of the summed axis, and
/// so many stored elements.
double band_cycles(const BandTiling& tiling, Index rows, Index depth, Index elements);
/// Of the whole product without bands.
double tiled_cycles(const CanonicalProblem& form, Index size, int multiprocessors);

}  // namespace tilemul
