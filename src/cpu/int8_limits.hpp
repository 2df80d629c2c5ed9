#pragma once

// How int8 products lie, for the kernels, their packers and the cost model alike.
//
// A unit of the operand is four terms of the sum, from a multiple of four on. A block takes the
// units that its columns touch, with zeros for the terms outside it. Its rows are cut into strips
// of four, two and one, and a strip lies unit after unit:
//
//     8×8:   [ rows 0-3, unit 0 ][ rows 0-3, unit 1 ][ rows 4-7, unit 0 ][ rows 4-7, unit 1 ]
//
// So blocks that are four wide lie as they are stored.

#include "tilemul/types.hpp"

namespace tilemul::cpu {

inline constexpr int kTermsInUnit = 4;
/// So many are quantised at a time: a transposition takes them, and their spans stay in the L1
/// cache.
inline constexpr Index kTokensTogether = 16;

/// The rows of the next strip, with so many left.
static constexpr int int8_strip_rows(Index left) { return left >= 4 ? 4 : left >= 2 ? 2 : 1; }

/// The most that a block of this width touches, wherever it starts.
static constexpr Index units_of_block(Index cols) {
  const Index latest_start = cols % 4 == 0 ? 0 : cols % 2 == 0 ? 2 : 3;
  return (latest_start + cols + kTermsInUnit - 1) / kTermsInUnit;
}

/// The block columns that share a scale of the operand. The shorter that span, the fewer terms an
/// outlying channel leaves with coarse steps; but a row should have about 50 terms in it, to pay
/// for scaling its sums. It is whole blocks and whole units, and its sum stays far below 2³¹.
static constexpr Index blocks_in_span(Index cols, double density) {
  const Index terms = density >= 0.75 ? 64 : density >= 0.375 ? 128 : 256;
  const Index least = cols % 4 == 0 ? 1 : cols % 2 == 0 ? 2 : 4;
  return least * cols > terms ? least : terms / (least * cols) * least;
}

}  // namespace tilemul::cpu
