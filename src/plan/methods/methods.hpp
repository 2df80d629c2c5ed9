#pragma once

#include "tilemul/schedule.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// Checks the options, and calls the method that they name.
Schedule make_schedule(const Problem& problem, const Target& target, const PlanOptions& options);

/// Cuts the free dimension where that spares packing, and the output lines into runs of equal work.
/// A line that is too heavy for one task is split, and its partials are reduced.
Schedule schedule_rows(const Problem& problem, const Target& target, const PlanOptions& options);

}  // namespace tilemul
