#pragma once

#include "tilemul/entries.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

/// The blocks that hold at least one of the entries.
Pattern covering_pattern(const Entries& entries, Shape block);

}  // namespace tilemul
