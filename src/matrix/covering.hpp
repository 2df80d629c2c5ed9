#pragma once

// From entries to blocks. `ordered` ones have come through in_row_order().

#include "tilemul/block_matrix.hpp"

namespace tilemul {

/// Checks entries, and gives them by row and then by column, with repeats in their own order.
/// If they are not so already, they are sorted into `spare`, which may be `entries` itself.
const Entries& in_row_order(const Entries& entries, Entries& spare);

/// The blocks that hold at least one of the entries.
Pattern covering_pattern(const Entries& ordered, Shape block);

/// The covering pattern, masked to exactly the entries.
Pattern exact_pattern(const Pattern& covering, const Entries& ordered);

/// The matrix of the entries, on the blocks of their covering pattern.
BlockMatrix filled(const Pattern& covering, const Entries& ordered, DType dtype);

}  // namespace tilemul
