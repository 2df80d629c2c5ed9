#pragma once

#include "tilemul/block_choice.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

struct Choice {
  Shape block;
  /// The blocks that cover the entries, if choosing has found them already.
  std::optional<Pattern> pattern{};
};

/// choose_block(), for entries that have come through in_row_order().
Choice chosen_block(const Entries& ordered, const Workload& workload);

/// The same for a pattern of 1×1 blocks, whose sides are not far longer than its list of them.
Shape chosen_block(const Pattern& elements, const Workload& workload);

}  // namespace tilemul
