#pragma once

#include "tilemul/types.hpp"

namespace tilemul {

/// Counts elementary steps, and runs the caller's interrupt check after enough of them. It may
/// throw, so call it only where an allocation would be safe. The only parallel region that may call
/// it is run_and_rethrow()'s, and there only on the calling thread.
void note_progress(Index steps);

/// Runs the caller's interrupt check at once.
void check_for_interrupt();

}  // namespace tilemul
