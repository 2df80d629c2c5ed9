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
/// Calls take() with the same method's schedules for S·D or D·S on other numbers of tiles and
/// pieces.
void for_other_rows(const Problem& problem, const Target& target, const PlanOptions& options,
                    const Schedule& usual, const std::function<void(Schedule)>& take);
/// Whole block rows in tasks that share few block columns, and whose inputs would fill about half
/// an L2 cache, as the partitioner groups them. For S·D or D·S. Nothing if there would be one
/// task, or if partitioning would take too long.
std::optional<Schedule> schedule_regrouped(const Problem& problem, const Target& target,
                                           const PlanOptions& options, int tiles);

}  // namespace tilemul
