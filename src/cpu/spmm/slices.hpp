#pragma once

// 1×1 blocks times a vector, with a lane for each row: sliced ELLPACK (SELL-C-σ), without its
// padding. Nearby rows are sorted longest first, and every kSliceRows of them form a *slice*. A
// slice is stored turn after turn, where a *turn* holds the next element of each row that has one
// left.
//
//     rows    a b c        order    a d f   b e   c
//             d e
//             f

#include <algorithm>
#include <span>

#include "cpu/kernel.hpp"
#include "cpu/kernel_limits.hpp"

namespace tilemul::cpu {

struct Layout;

/// Calls visit(segment, turn) for each element of a step's segments, in the order of slices.
template <class Visit>
void for_each_in_slices(std::span<const Segment> segments, const Visit& visit) {
  for (Index first = 0; first < std::ssize(segments); first += kSliceRows) {
    const Index end = std::min(std::ssize(segments), first + kSliceRows);
    for (std::uint32_t turn = 0; turn < segments[first].count; ++turn) {
      for (Index at = first; at < end && turn < segments[at].count; ++at) visit(at, turn);
    }
  }
}

/// Reorders each step's segments, inputs and places.
void cut_into_slices(Layout& layout);

}  // namespace tilemul::cpu
