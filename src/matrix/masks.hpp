#pragma once

// Reading the masks of a pattern's partial blocks. Kernels use this too, so it is always inlined.
//
//   words:  [ a flag for each block: is it partial? ][ first partial block's mask | second | … ]
//
// A mask has a bit for each element, row after row, and is zero in the padding.

#include <cstdint>

#include "tilemul/types.hpp"

namespace tilemul {

class Pattern;

using Word = std::uint64_t;
inline constexpr Index kWordBits = 64;

/// `count` is from 0 to 64.
[[gnu::always_inline]] constexpr Word low_bits(Index count) {
  return count >= kWordBits ? ~Word{0} : (Word{1} << count) - 1;
}

/// Counts the set bits. Portable code cannot assume a popcount instruction, and without one
/// std::popcount is a function call.
[[gnu::always_inline]] constexpr Index count_ones(Word word) {
  word -= word >> 1 & 0x5555555555555555;
  word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
  return static_cast<Index>(((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56);
}

/// Reads `count` bits, from 1 to 64, starting at any bit `first`.
[[gnu::always_inline]] constexpr Word read_bits(const Word* words, Index first, Index count) {
  const Word* word = words + (first >> 6);
  const Index shift = first & 63;
  const Word rest = shift + count > kWordBits ? word[1] << (kWordBits - shift) : 0;
  return (word[0] >> shift | rest) & low_bits(count);
}

/// The mask of one block. Elements are numbered row after row.
struct BlockMask {
  /// Null for a whole block.
  const Word* words = nullptr;
  Index first = 0;

  [[nodiscard, gnu::always_inline]] constexpr bool is_whole() const { return words == nullptr; }
  /// A bit for each of up to 64 elements, set if it is present. In a whole block, even the padding
  /// counts as present.
  [[nodiscard, gnu::always_inline]] constexpr Word run(Index element, Index count) const {
    return is_whole() ? low_bits(count) : read_bits(words, first + element, count);
  }
  [[nodiscard, gnu::always_inline]] constexpr bool has(Index element) const {
    return run(element, 1) != 0;
  }
};

/// The masks of all of a pattern's blocks. It borrows them from the pattern.
struct Masks {
  static Masks of(const Pattern& pattern);

  /// Null if all blocks are whole.
  const Word* words = nullptr;
  /// For each word of flags, the bit at which the first of its masks starts.
  const Index* starts = nullptr;
  Index area = 0;

  [[nodiscard, gnu::always_inline]] constexpr bool empty() const { return words == nullptr; }
  [[gnu::always_inline]] constexpr BlockMask operator[](Index block) const {
    if (empty()) return {};
    const Word flags = words[block >> 6];
    if ((flags >> (block & 63) & 1) == 0) return {};
    return {words, starts[block >> 6] + count_ones(flags & low_bits(block & 63)) * area};
  }
};

/// Calls body(element) for each absent element among a block's first `count`.
template <class Body>
void for_each_absent(BlockMask mask, Index count, const Body& body) {
  for (Index first = 0; !mask.is_whole() && first < count; first += kWordBits) {
    const Index length = count - first < kWordBits ? count - first : kWordBits;
    for (Word rest = mask.run(first, length) ^ low_bits(length); rest != 0; rest &= rest - 1)
      body(first + __builtin_ctzll(rest));
  }
}

}  // namespace tilemul
