#pragma once

// Effort::measure: the cost model's choice has to hold its own against the alternatives.

#include "plan/planner.hpp"
#include "plan/tiling.hpp"

namespace tilemul {

/// `planned` with the fastest schedule and tiling that were timed, and the findings in its details.
/// Only products on a CPU have alternatives; other plans come back as they are.
Planned measured(const Problem& problem, const Target& target, const PlanOptions& options,
                 Planned planned);

/// The tiling that was measured, if this machine has such a one, and otherwise the cost model's.
Tiling tiling_of(const Problem& problem, const Target& host, const Planned& planned);

}  // namespace tilemul
