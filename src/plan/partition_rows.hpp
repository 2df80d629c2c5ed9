#pragma once

#include "schedule/canonical.hpp"
#include "tilemul/partition.hpp"

namespace tilemul {

/// The pins times levels of bisection that a planner may spend unasked: a few seconds. It is a
/// count and not a clock, so that one seed gives one plan.
inline constexpr Index kMostPartitioningSteps = 8'000'000;

Index partitioning_steps(Index pins, Index parts);

/// A vertex for each block row, empty ones too, and a net for each block column.
Hypergraph hypergraph_of_rows(const CanonicalProblem& form, const BlockCoordinates& blocks);

}  // namespace tilemul
