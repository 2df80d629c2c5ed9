#pragma once

#include "tilemul/types.hpp"

namespace tilemul {

/// Counts elementary steps, and after enough of them runs the caller's interrupt check. So it may
/// throw, and belongs only where an allocation could be: never in a parallel region.
void note_progress(Index steps);

}  // namespace tilemul
