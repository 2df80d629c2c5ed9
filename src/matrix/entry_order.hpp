#pragma once

#include "tilemul/entries.hpp"

namespace tilemul {

/// Checks entries, and gives them by row and then by column, with repeats in their own order.
/// If they are not so already, they are sorted into `spare`, which may be `entries` itself.
const Entries& in_row_order(const Entries& entries, Entries& spare);

}  // namespace tilemul
