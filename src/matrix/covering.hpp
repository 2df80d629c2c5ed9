#pragma once

// Converts entries to blocks. An argument named `ordered` must come from in_row_order().

#include "tilemul/block_matrix.hpp"

namespace tilemul {

/// Checks entries, and returns them sorted by row and then by column. Repeats keep their order.
/// Entries that need sorting are sorted into `spare`, which may be `entries` itself.
const Entries& in_row_order(const Entries& entries, Entries& spare);

/// The blocks that hold at least one of the entries.
Pattern covering_pattern(const Entries& ordered, Shape block);

/// The covering pattern, masked to exactly the entries.
Pattern exact_pattern(const Pattern& covering, const Entries& ordered);

/// The matrix of the entries, on the blocks of their covering pattern.
BlockMatrix filled(const Pattern& covering, const Entries& ordered, DType dtype);

}  // namespace tilemul
