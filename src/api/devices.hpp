#pragma once

// Which back end takes a call.

#include "backend/executor.hpp"

namespace tilemul {

/// That of the operands' device, which must be a GPU if the target is one. Refuses a target that
/// this machine cannot run.
const Backend& backend_for(const Target& target, int device);

/// Refuses operands that are not where a plan's target is.
void check_planned_device(const Target& target, int device);

}  // namespace tilemul
