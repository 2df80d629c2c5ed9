#pragma once

#include "tilemul/types.hpp"

namespace tilemul {

/// Marks the first boundary. It must stay at 0, and could otherwise be mistaken for the last when
/// the planned size is 0.
inline constexpr int kFirstBoundary = -1;

/// Scales a boundary between pieces from the `planned` size to `size`, and rounds it to the grain.
constexpr Index scaled_boundary(Index boundary, Index planned, Index size, Index grain) {
  if (boundary == kFirstBoundary) return 0;
  if (boundary == planned) return size;
  // Computed in two parts, so that no product passes 2^62.
  const Index exact = boundary * (size / planned) + boundary * (size % planned) / planned;
  const Index rounded = (exact + grain / 2) / grain * grain;
  return rounded < size ? rounded : size;
}

}  // namespace tilemul
