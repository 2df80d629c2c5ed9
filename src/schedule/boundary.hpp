#pragma once

#include "tilemul/types.hpp"

namespace tilemul {

/// Stands for the first boundary, which stays at 0 even if the planned size is 0 too.
inline constexpr int kFirstBoundary = -1;

/// Where a boundary between pieces of the `planned` size lies in a free dimension of `size`.
constexpr Index scaled_boundary(Index boundary, Index planned, Index size, Index grain) {
  if (boundary == kFirstBoundary) return 0;
  if (boundary == planned) return size;
  // Split so that no product passes 2^62.
  const Index exact = boundary * (size / planned) + boundary * (size % planned) / planned;
  const Index rounded = (exact + grain / 2) / grain * grain;
  return rounded < size ? rounded : size;
}

}  // namespace tilemul
