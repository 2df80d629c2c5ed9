#pragma once

#include "tilemul/block_choice.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

struct Choice {
  Shape block;
  /// The pattern in those blocks, if making the choice has built it already.
  std::optional<Pattern> pattern{};
};

/// choose_block(), for entries that have come through in_row_order().
Choice chosen_block(const Entries& ordered, const Workload& workload);

/// The same for a 1×1 pattern, whose rows and columns must not far outnumber its elements.
Shape chosen_block(const Pattern& elements, const Workload& workload);

}  // namespace tilemul
