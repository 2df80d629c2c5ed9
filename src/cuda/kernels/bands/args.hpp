#pragma once

// What the kernels of bands are given. cuda/model/bands.hpp has the words.

#include "cuda/kernels/args.hpp"
#include "cuda/model/bands.hpp"

namespace tilemul::cuda {

struct alignas(8) Cell {
  /// Negative past a step's last cell.
  std::int32_t block = -1;
  /// Its corner in the block.
  std::uint16_t row = 0;
  std::uint16_t col = 0;
};

struct alignas(16) Step {
  /// For each 16 of its depth, where that lies on the summed axis; or −1.
  std::array<std::int32_t, kStepDepth / kTensorSide> columns{-1, -1, -1, -1};
  /// For each share, which cells there are: slice after slice, a bit for each of its strips.
  std::array<std::uint32_t, kMostShares> masks{};
  /// In the order of those bits.
  std::array<Cell, kMostCellsInStep> cells{};
};

struct BandStrip {
  Segment segment;
  /// Its first, in the block.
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
