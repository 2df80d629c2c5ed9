#pragma once

#include "plan/chip/methods.hpp"

namespace tilemul {

/// Passes slice the free dimension, the stored blocks, or both: there are size × blocks of them.
struct Slicing {
  Index size = 1;
  Index blocks = 1;
};

/// As many of `passes` as can go to the free dimension do, since there one cutting serves them all.
Slicing slicing_for(const Space& space, const PlanOptions& options, Index passes);

/// Has the method cut each slice, and completes the schedule.
Planned schedule_passes(const Space& space, const Target& target, const PlanOptions& options,
                        const Method& method, Slicing slicing, bool frugal);

/// Completes a schedule that has its tasks, by ascending pass, with their sinks, the homes and the
/// reductions. A task of S·D must have one piece. Homes that it has already are kept.
///
/// A task stores straight into the output if no other tile, and no other task of its pass, has a
/// part in any of its outputs. Otherwise it makes partials, which each output's home sums.
void route_outputs(const Space& space, Homing homing, Schedule& schedule);

}  // namespace tilemul
