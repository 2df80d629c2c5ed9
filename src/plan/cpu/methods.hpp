#pragma once

#include <functional>

#include "tilemul/problem.hpp"
#include "tilemul/schedule.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// The default on a CPU. Cuts the free dimension where that spares packing, and the block rows
/// into runs of equal work. A row that is too heavy for one task is split, and its partials are
/// reduced.
Schedule schedule_rows(const Problem& problem, const Target& target, const PlanOptions& options);
/// Calls take() with the `rows` method's schedules of S·D or D·S for other tile and piece counts.
void for_other_rows(const Problem& problem, const Target& target, const PlanOptions& options,
                    const Schedule& usual, const std::function<void(Schedule)>& take);
/// For S·D or D·S: the partitioner groups whole block rows into tasks that share few block columns.
/// Each task's inputs fill about half an L2 cache. Returns nothing if there would be only one task,
/// or if partitioning would take too long.
std::optional<Schedule> schedule_regrouped(const Problem& problem, const Target& target,
                                           const PlanOptions& options, int tiles);

}  // namespace tilemul
