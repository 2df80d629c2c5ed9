#pragma once

#include "schedule/planned.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// Checks the options, and runs the method that they name or, for "auto", the best.
Planned make_schedule(const Problem& problem, const Target& target, const PlanOptions& options);

/// Refuses a valid schedule that its model target has too few tiles or too little memory for.
void check_fit(const Problem& problem, const Target& target, const Schedule& schedule);

/// The schedule's own homes, or else plausible ones.
std::vector<int> homes_of(const Problem& problem, const Schedule& schedule);

Report report_on(const Problem& problem, const Target& target, const Schedule& schedule);

}  // namespace tilemul
