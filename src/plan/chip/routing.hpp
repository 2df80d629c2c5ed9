#pragma once

#include "plan/homes.hpp"

namespace tilemul {

/// Completes a schedule that has its tasks, by ascending pass, with their sinks, the homes and the
/// reductions. A task of S·D must have one piece. Homes that it has already are kept.
///
/// A task stores straight into the output if no other tile, and no other task of its pass, has a
/// part in any of its outputs. Otherwise it makes partials, which each output's home sums.
void route_outputs(const Space& space, Homing homing, Schedule& schedule);

}  // namespace tilemul
