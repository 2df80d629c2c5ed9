#pragma once

#include <set>

#include "cuda/kernels/bands/args.hpp"
#include "cuda/runtime/resident.hpp"

namespace tilemul::cuda {

/// A valid schedule as the kernels read it: tasks cut into segments, and reductions into totals.
struct Layout {
  /// Pairs of boundaries.
  using Spans = std::set<std::pair<std::int32_t, std::int32_t>>;

  struct Pass {
    Range segments;
    Range totals;
  };

  /// A sampled product's segments have at most `bunch` blocks.
  Layout(const Problem& problem, const Schedule& schedule, Index bunch);

  Resident memory;
  Resident::List<Segment> segments;
  Resident::List<Entry> entries;
  Resident::List<Total> totals;
  Resident::List<Source> sources;

  /// If the tasks can run as bands, and some have several block rows.
  std::optional<BandTiling> band_tiling;
  Index num_bands = 0;
  Resident::List<Band> bands;
  Resident::List<Step> steps;
  Resident::List<BandStrip> strips;

  std::vector<Pass> passes;
  /// If passes add to the outputs, a total for each of those, to store its carried sums.
  Range carried;
  /// Passes take turns on the same slots.
  Index slots = 0;
  Spans task_spans;
  Spans partial_spans;
  Spans total_spans;
};

}  // namespace tilemul::cuda
