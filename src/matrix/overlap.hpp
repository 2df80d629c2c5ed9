#pragma once

#include "tilemul/view.hpp"

namespace tilemul {

/// Whether two views share a byte. Interleaved slices of one array do not. If the strides are so
/// irregular that the search gives up, the answer is true.
bool overlaps(const ConstView& a, const ConstView& b);

/// Whether two elements of a view have one address.
bool overlaps_itself(const ConstView& view);

}  // namespace tilemul
