#pragma once

// What block and block-naive share: tasks that each sum a few units of one output block.

#include "plan/chip/slice.hpp"

namespace tilemul {

/// Cuts each output's sum into even tasks, none longer than a tile's units ÷ tasks_per_tile. They
/// are listed output after output, and all are on tile 0.
Cutting chunk_outputs(const Slice& slice);

/// Blocks × columns of each task.
std::vector<Index> work_of_tasks(const Slice& slice, const Cutting& cutting);

}  // namespace tilemul
