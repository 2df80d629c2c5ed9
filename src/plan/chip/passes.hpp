#pragma once

#include "plan/chip/methods.hpp"

namespace tilemul {

/// How many slices the free dimension and the stored blocks are cut into. Each pair is one pass.
struct Slicing {
  Index size = 1;
  Index blocks = 1;
};

/// Gives as many of `passes` as possible to the free dimension, whose slices all share one cutting.
Slicing slicing_for(const Space& space, const PlanOptions& options, Index passes);

/// Has the method cut each slice, and completes the schedule.
Planned schedule_passes(const Space& space, const Target& target, const PlanOptions& options,
                        const Method& method, Slicing slicing, bool frugal);

/// Adds sinks, homes and reductions to a schedule whose tasks are ordered by pass. A task of S·D
/// must have one piece. Homes that are already set are kept.
///
/// A task stores straight into the output, unless another tile, or another task of its pass,
/// contributes to any of its outputs. Then it makes partials, which each output's home sums.
void route_outputs(const Space& space, Homing homing, Schedule& schedule);

}  // namespace tilemul
