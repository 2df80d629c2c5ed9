#pragma once

// A thread block that takes one block row of few rows spends its time loading the dense operand. It
// may take a *band* of block rows instead, and load each row of the operand once for them all.
//
// Blocks are cut into *cells*, which cuts block rows into *strips*. The band's sum goes in *steps*.
// A step has a few *slices* of the summed axis, each as deep as a cell, and the cells in them.
//
//                slice 0   slice 1      only columns that the band uses become slices
//     strip 0   [ cell 0 ][        ]
//     strip 1   [        ][ cell 2 ]    ×   [ 64 rows of the dense operand, a panel wide ]
//     strip 2   [ cell 1 ][ cell 3 ]

#include <optional>

#include "cuda/model/tiling.hpp"

namespace tilemul {

/// 64 halves are 128 bytes, which fill a cache line and all the banks of shared memory.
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
  /// Strips are dealt in turn to this many sets of warps. The strips of one set are its *share*.
  int shares;

  [[nodiscard]] constexpr int cell_depth() const { return std::min(cell_rows, kStepDepth); }
  [[nodiscard]] constexpr int slices() const { return kStepDepth / cell_depth(); }
  [[nodiscard]] constexpr int strips_in_share() const { return strips / shares; }
};

/// 384 × 128 sums take three quarters of a multiprocessor's registers. A step has room for a third
/// of the cells that it could have, and those take as many bytes as its part of the dense operand.
constexpr BandTiling band_tiling(int cell_rows) {
  return {cell_rows, 384 / cell_rows, 128, 8192 / (cell_rows * cell_rows), kMostShares};
}

/// Returns nothing if bands cannot run the product.
std::optional<BandTiling> choose_band_tiling(const CanonicalProblem& form);

/// The estimated cycles for one band times one panel. The band has `rows` rows and `elements`
/// stored elements, and uses `depth` terms of the summed axis.
double band_cycles(const BandTiling& tiling, Index rows, Index depth, Index elements);
/// The estimated cycles for the whole product without bands.
double tiled_cycles(const CanonicalProblem& form, Index size, int multiprocessors);

}  // namespace tilemul
