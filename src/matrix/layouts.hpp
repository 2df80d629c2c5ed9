#pragma once

// The same elements stored another way: transposed, or in other blocks.

#include <array>

#include "tilemul/algebra.hpp"

namespace tilemul {

/// A pattern keeps this from the first time that it is transposed.
struct Transposition {
  static const Transposition& of(const Pattern& original);
  explicit Transposition(const Pattern& original);

  /// For each block, its number in the original.
  std::vector<Index> sources;
  Pattern pattern;
};

/// The patterns of two operands, in blocks that suit each other: equal ones, or for a product,
/// ones that agree along the sum. The larger operand keeps its block, unless the other would then
/// be mostly fill; then the smaller does, or else both become single elements.
std::array<Pattern, 2> in_matching_blocks(const Pattern& a, const Pattern& b, bool for_product);

/// The matrix itself, if it lies on the pattern.
inline BlockMatrix moved_to(const BlockMatrix& matrix, const Pattern& pattern) {
  return matrix.pattern() == pattern ? matrix : on_pattern(matrix, pattern);
}

}  // namespace tilemul
