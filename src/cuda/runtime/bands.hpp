#pragma once

#include <span>
#include <vector>

#include "cuda/kernels/bands/args.hpp"

namespace tilemul::cuda {

/// Cuts the tasks of S·D into bands, and the bands into steps.
class BandLists {
 public:
  BandLists(const CanonicalProblem& form, const BandTiling& tiling)
      : form_(form), tiling_(tiling) {}

  /// `segments` are those of one task. Each is a range of `entries`.
  void add_task(std::span<const Segment> segments, std::span<const Entry> entries);

  std::vector<Band> bands;
  std::vector<Step> steps;
  std::vector<BandStrip> strips;

 private:
  struct PlacedCell {
    std::int32_t column;
    int strip;
    Cell cell;
  };
  using Cells = std::span<const PlacedCell>;

  void add_band(std::span<const BandStrip> own, std::span<const Entry> entries);
  void add_steps(std::span<const Cells> slices);
  void add_step(std::span<const Cells> slices);

  CanonicalProblem form_;
  BandTiling tiling_;
};

}  // namespace tilemul::cuda
