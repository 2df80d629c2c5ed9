#pragma once

// The second memory layout of int8 products, after that of int8_limits.hpp. Where multiplying zeros
// is cheaper than finding blocks, the blocks are copied into dense *slabs* of 32 rows × 64 terms,
// and only empty slabs are left out. Lanes run along a slab's rows, so contiguous tokens need no
// transposing, in the operand or in the output.
//
//     slab      [ rows 0-15: unit 0, …, unit 15 ][ rows 16-31: unit 0, …, unit 15 ]
//     segment   [ slab ][ slab ] … [ the sum of each row's weights ]
//
// A segment holds the slabs that a strip of 32 rows has in one span. Spans start on a slab's edge.
// A panel holds, for each group of 16 tokens and for each span:
//
//     [ bytes of token 0 ] … [ bytes of token 15 ][ 16 scales ][ 16 negated zeros ]

#include <cstdint>

#include "cpu/int8_limits.hpp"

namespace tilemul::cpu {

inline constexpr Index kSlabRows = 32;
inline constexpr Index kSlabTerms = 64;
inline constexpr Index kSlabBytes = kSlabRows * kSlabTerms;
/// Half a slab fills a matrix register.
inline constexpr Index kHalfSlabRows = kSlabRows / 2;
inline constexpr Index kHalfSlabBytes = kSlabBytes / 2;
inline constexpr Index kSlabUnitBytes = kHalfSlabRows * kTermsInUnit;
/// With this limit, the sum of a row's weights in a span fits in 16 bits.
inline constexpr int kMostSlabsInSpan = 4;

/// One call of a kernel sums this many rows for this many tokens. The sums take 16 KB, a third of
/// the L1 cache.
inline constexpr Index kSlabBandRows = 128;
inline constexpr Index kSlabTokens = 2 * kTokensTogether;
inline constexpr Index kSlabSumsStride = kSlabBandRows * sizeof(float);

struct SlabSegment {
  std::uint32_t span;
  /// A bit for each row that has a block in the span. A NaN in the operand's span must not reach
  /// the other rows.
  std::uint32_t present;
  std::uint8_t strip;
  /// Whether this is the strip's first segment. Every strip has one, even if it is empty and only
  /// clears the sums.
  bool is_first;
  std::uint8_t count;
  /// The positions of the `count` slabs within the span.
  std::uint8_t columns[kMostSlabsInSpan];
};

/// A band's segments with the all-zero units left out, for matrices that are limited by memory
/// bandwidth.
struct CompressedBand {
  /// For each kSlabUnitBytes, a bit for each unit that is kept.
  const std::uint16_t* masks;
  const std::int32_t* units;
  std::byte* to;
};

static constexpr Index bytes_of_segment(Index slabs) {
  return slabs * kSlabBytes + kSlabRows * Index{sizeof(std::int32_t)};
}

/// Where a row's first unit lies in a slab.
static constexpr Index offset_in_slab(Index row) {
  return row / kHalfSlabRows * kHalfSlabBytes + row % kHalfSlabRows * kTermsInUnit;
}

/// The size of one span of a group of tokens in a panel, where each token takes `pitch` bytes.
static constexpr Index bytes_of_span(Index pitch) {
  return kTokensTogether * (pitch + Index{sizeof(float) + sizeof(std::int32_t)});
}

}  // namespace tilemul::cpu
