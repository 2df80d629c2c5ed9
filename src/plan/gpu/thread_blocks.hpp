#pragma once

#include "tilemul/problem.hpp"
#include "tilemul/schedule.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// The default on a GPU: a thread block for each block row, the heaviest first.
Schedule schedule_thread_blocks(const Problem& problem, const Target& target,
                                const PlanOptions& options);

}  // namespace tilemul
