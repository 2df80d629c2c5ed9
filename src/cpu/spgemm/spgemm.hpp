#pragma once

// Sparse × sparse by Gustavson's method, on blocks: a block row of the result is the sum of the
// block rows of B that A's row selects. One thread makes the whole row, in the order of A's blocks.

#include <vector>

#include "matrix/masks.hpp"
#include "matrix/row_parts.hpp"
#include "tilemul/block_matrix.hpp"

namespace tilemul::cpu {

/// A result row that spans more columns than this probably adds rows of B that are not cached.
inline constexpr Index kScatteredSpan = Index{1} << 16;

/// A pattern's arrays.
struct BlockRows {
  explicit BlockRows(const Pattern& pattern);

  [[nodiscard]] Range blocks(Index row) const { return {indptr[row], indptr[row + 1]}; }
  [[nodiscard]] std::span<const std::int32_t> columns(Index row) const {
    return {indices + indptr[row], indices + indptr[row + 1]};
  }

  const Index* indptr;
  const std::int32_t* indices;
  Masks masks;
  /// The block rows from one group to the next; 0 if all groups share one set of rows.
  Index group_step;
};

/// The patterns of a product in which A's blocks are as wide as B's are tall.
class SpgemmProblem {
 public:
  /// For a block row of the result: its row in A, and the first of B's rows in its group.
  struct Sources {
    Index a_row;
    Index b_first;
  };

  SpgemmProblem(const Pattern& a, const Pattern& b);

  [[nodiscard]] const Pattern& a() const { return a_; }
  [[nodiscard]] const Pattern& b() const { return b_; }
  [[nodiscard]] const BlockRows& a_rows() const { return a_rows_; }
  [[nodiscard]] const BlockRows& b_rows() const { return b_rows_; }
  [[nodiscard]] bool has_masks() const { return !a_rows_.masks.empty() || !b_rows_.masks.empty(); }

  /// The result's shape and block.
  [[nodiscard]] Shape shape() const { return {a_.shape().rows, b_.shape().cols}; }
  [[nodiscard]] Shape block() const { return {a_.block().rows, b_.block().cols}; }
  [[nodiscard]] std::optional<Index> groups() const {
    return a_.groups() ? a_.groups() : b_.groups();
  }
  [[nodiscard]] Index block_rows() const { return std::ssize(products_before_) - 1; }

  [[nodiscard]] Sources sources(Index row) const {
    const Index group = row < grid_rows_ ? 0 : row / grid_rows_;
    return {row + group * (a_rows_.group_step - grid_rows_), group * b_rows_.group_step};
  }
  /// How many pairs of blocks meet in some block rows of the result.
  [[nodiscard]] Index products(Range rows) const {
    return products_before_[rows.end] - products_before_[rows.begin];
  }
  /// Prefetches the rows of B, with their `values` if given, that A's upcoming blocks select.
  void prefetch(std::span<const std::int32_t> selected, Index b_first, const void* values,
                Index block_bytes) const {
    constexpr Index kAhead = 12;
    if (a_end_ - selected.data() < std::ssize(selected) + 2 * kAhead) return;
    for (const std::int32_t& k : selected) {
      __builtin_prefetch(b_rows_.indptr + b_first + (&k)[2 * kAhead]);
      const Index first = b_rows_.indptr[b_first + (&k)[kAhead]];
      __builtin_prefetch(b_rows_.indices + first);
      __builtin_prefetch(static_cast<const std::byte*>(values) + first * block_bytes);
    }
  }
  [[nodiscard]] RowParts parts(Index steps_of_a_product) const;

 private:
  Pattern a_;
  Pattern b_;
  BlockRows a_rows_;
  BlockRows b_rows_;
  const std::int32_t* a_end_;
  Index grid_rows_;
  std::vector<Index> products_before_;
};

/// Whether pairs of blocks meet in more than `most` blocks of the result. It allocates nothing as
/// large as the result.
bool has_more_blocks(const SpgemmProblem& problem, Index most);

/// The symbolic phase: finds the result's pattern.
Pattern product_pattern(const SpgemmProblem& problem);

/// The numeric phase. The operands must be compact, and have the type in which `dtype` is summed.
Array product_values(const SpgemmProblem& problem, const Pattern& result, const BlockMatrix& a,
                     const BlockMatrix& b, DType dtype);

}  // namespace tilemul::cpu
