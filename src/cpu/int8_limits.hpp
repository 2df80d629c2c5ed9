#pragma once

// The memory layout of int8 products, which the kernels, their packers and the cost model share.
//
// A *unit* is four consecutive terms of the sum, starting at a multiple of four. A packed block
// holds every unit that its columns touch, with zeros for the terms outside the block. Its rows are
// cut into strips of four, two and one, and each strip is stored unit after unit:
//
//     8×8:   [ rows 0-3, unit 0 ][ rows 0-3, unit 1 ][ rows 4-7, unit 0 ][ rows 4-7, unit 1 ]
//
// For blocks that are four wide, this layout equals the stored one.

#include "tilemul/types.hpp"

namespace tilemul::cpu {

inline constexpr int kTermsInUnit = 4;
/// The number of tokens that are quantised at a time: enough for a transposition, and few enough
/// that their spans stay in the L1 cache.
inline constexpr Index kTokensTogether = 16;

/// The height of the next strip, when `left` rows remain.
static constexpr int int8_strip_rows(Index left) { return left >= 4 ? 4 : left >= 2 ? 2 : 1; }

/// The most units that a block of this width touches, wherever it starts.
static constexpr Index units_of_block(Index cols) {
  const Index latest_start = cols % 4 == 0 ? 0 : cols % 2 == 0 ? 2 : 3;
  return (latest_start + cols + kTermsInUnit - 1) / kTermsInUnit;
}

/// The length of a *span*: the block columns that share one scale of the operand. In a shorter
/// span, an outlying channel coarsens the rounding of fewer terms. But a row needs about 50 terms
/// in a span to pay for scaling its sums. A span is whole blocks and whole units, and its sum stays
/// far below 2³¹.
static constexpr Index blocks_in_span(Index cols, double density) {
  const Index terms = density >= 0.75 ? 64 : density >= 0.375 ? 128 : 256;
  const Index least = cols % 4 == 0 ? 1 : cols % 2 == 0 ? 2 : 4;
  return least * cols > terms ? least : terms / (least * cols) * least;
}

}  // namespace tilemul::cpu
