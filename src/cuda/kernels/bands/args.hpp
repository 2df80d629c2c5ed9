#pragma once

// The arguments of the band kernels. cuda/model/bands.hpp defines their terms.

#include "cuda/kernels/args.hpp"
#include "cuda/model/bands.hpp"

namespace tilemul::cuda {

struct alignas(8) Cell {
  /// Negative past a step's last cell.
  std::int32_t block = -1;
  /// The position of the cell's top left element in the block.
  std::uint16_t row = 0;
  std::uint16_t col = 0;
};

struct alignas(16) Step {
  /// Where each run of 16 terms starts on the summed axis, or −1 if the run is unused.
  std::array<std::int32_t, kStepDepth / kTensorSide> columns{-1, -1, -1, -1};
  /// For each share, which cells exist: slice after slice, a bit for each strip of the share.
  std::array<std::uint32_t, kMostShares> masks{};
  /// In the order of those bits.
  std::array<Cell, kMostCellsInStep> cells{};
};

struct BandStrip {
  Segment segment;
  /// The strip's first row within the block.
  std::int32_t row;
};

struct Band {
  std::int32_t first_step;
  std::int32_t steps;
  std::int32_t first_strip;
  std::int32_t strips;
  std::int32_t group;
};

struct BandArgs : ProductArgs {
  const Band* bands;
  const Step* steps;
  const BandStrip* band_strips;
};

}  // namespace tilemul::cuda
