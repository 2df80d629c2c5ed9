#pragma once

// Which back end takes a call.

#include "backend/executor.hpp"

namespace tilemul {

/// The back end for the operands' device. Refuses a CUDA target with operands on the host, and a
/// target that this machine cannot run.
const Backend& backend_for(const Target& target, int device);

/// Refuses operands on the host for a CUDA plan, and operands on a GPU for any other.
void check_planned_device(const Target& target, int device);

}  // namespace tilemul
