#pragma once

// The same elements stored another way: transposed, or in other blocks.

#include <array>

#include "tilemul/algebra.hpp"

namespace tilemul {

/// A pattern's transpose. It is computed on first use, and the pattern then keeps it.
struct Transposition {
  static const Transposition& of(const Pattern& original);
  explicit Transposition(const Pattern& original);

  /// For each block, its number in the original.
  std::vector<Index> sources;
  Pattern pattern;
};

/// Reblocks two operands' patterns so that their blocks are equal, or for a product, agree along
/// the summed axis. The larger operand keeps its block, unless the other would then be mostly fill.
/// In that case the smaller one keeps its block, and if that fails too, both become 1×1.
std::array<Pattern, 2> in_matching_blocks(const Pattern& a, const Pattern& b, bool for_product);

/// Like on_pattern(), but makes no copy if the matrix already lies on the pattern.
inline BlockMatrix moved_to(const BlockMatrix& matrix, const Pattern& pattern) {
  return matrix.pattern() == pattern ? matrix : on_pattern(matrix, pattern);
}

}  // namespace tilemul
