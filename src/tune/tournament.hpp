#pragma once

// Effort::measure: times the cost model's choice against the alternatives.

#include "schedule/planned.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// `planned` with the fastest schedule and tiling that were timed.
/// Only products on a CPU have alternatives; other plans come back as they are.
Planned measured(const Problem& problem, const Target& target, const PlanOptions& options,
                 Planned planned);

}  // namespace tilemul
