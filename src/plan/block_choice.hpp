#pragma once

#include "tilemul/block_choice.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

/// The covering pattern in choose_block()'s block, of entries that came through in_row_order().
Pattern chosen_pattern(const Entries& ordered, const Workload& workload);

}  // namespace tilemul
