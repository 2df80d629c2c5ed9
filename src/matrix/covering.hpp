#pragma once

// From entries to blocks. The entries must have come through in_row_order().

#include "tilemul/block_matrix.hpp"

namespace tilemul {

/// The blocks that hold at least one of the entries.
Pattern covering_pattern(const Entries& ordered, Shape block);

/// The matrix of the entries, on their covering pattern.
BlockMatrix filled(const Pattern& covering, const Entries& ordered, DType dtype);

}  // namespace tilemul
