#pragma once

#include "tilemul/types.hpp"

namespace tilemul {

/// Counts elementary steps, and after enough of them runs the caller's interrupt check. So it may
/// throw, and belongs only where an allocation could be: in no parallel region but
/// run_and_rethrow()'s, and there on the calling thread.
void note_progress(Index steps);

/// Runs that check now.
void check_for_interrupt();

}  // namespace tilemul
