#pragma once

#include "schedule/canonical.hpp"
#include "tilemul/partition.hpp"

namespace tilemul {

/// The planner's default budget for partitioning, in pins × levels of bisection: a few seconds. It
/// counts steps instead of time, so that a seed always gives the same plan.
inline constexpr Index kMostPartitioningSteps = 8'000'000;

Index partitioning_steps(Index pins, Index parts);

/// A vertex for each block row, empty ones too, and a net for each block column.
Hypergraph hypergraph_of_rows(const CanonicalProblem& form, const BlockCoordinates& blocks);

}  // namespace tilemul
