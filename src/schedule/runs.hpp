#pragma once

// What methods make schedules from, and what back ends ask of them.

#include <vector>

#include "tilemul/schedule.hpp"

namespace tilemul {

/// The different runs of `order` that tasks use. Tasks that share a run share its layout.
struct DistinctRuns {
  explicit DistinctRuns(const Schedule& schedule);

  std::vector<Range> runs;
  std::vector<Index> of_task;
};

/// Whether any task or reduction adds to the output.
bool adds_to_output(const Schedule& schedule);

/// Pieces whose numbers of grains differ by at most one.
std::vector<Index> even_boundaries(Index size, Index pieces, Index grain);

std::vector<Index> identity_order(Index count);

}  // namespace tilemul
