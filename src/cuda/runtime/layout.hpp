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

  /// Set if the tasks can run as bands, and some task has several block rows.
  std::optional<BandTiling> band_tiling;
  Index num_bands = 0;
  Resident::List<Band> bands;
  Resident::List<Step> steps;
  Resident::List<BandStrip> strips;

  std::vector<Pass> passes;
  /// A range of totals that store the carried sums, one for each output. It is empty unless passes
  /// add to the outputs, or S·D has partial blocks.
  Range carried;
  /// The most partials of any pass. All passes reuse the same slots.
  Index slots = 0;
  Spans task_spans;
  Spans partial_spans;
  Spans total_spans;
};

}  // namespace tilemul::cuda
