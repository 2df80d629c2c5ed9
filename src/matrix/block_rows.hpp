#pragma once

#include "matrix/derived.hpp"
#include "matrix/grid.hpp"
#include "support/buckets.hpp"

namespace tilemul {

/// The block rows of a matrix as it is seen, which for a transposed one are the stored columns.
/// It borrows from the pattern.
class BlockRows {
 public:
  BlockRows(const Pattern& pattern, bool transposed)
      : shape(transposed ? pattern.shape().transposed() : pattern.shape()),
        block(transposed ? pattern.block().transposed() : pattern.block()),
        per_group(transposed ? pattern.grid().cols : pattern.grid().rows),
        starts(pattern.indptr()),
        columns(pattern.indices()) {
    if (!transposed) return;
    const auto& by_column = Derived::of(pattern).get<ByColumn>(Derived::kByColumn, pattern);
    starts = by_column.blocks.starts;
    columns = by_column.rows;
    places = by_column.blocks.items;
  }

  [[nodiscard]] Index longest() const {
    Index most = 0;
    for (Index line = 1; line < std::ssize(starts); ++line) {
      most = std::max(most, starts[line] - starts[line - 1]);
    }
    return most;
  }

  /// How many of the elements in a row of these blocks lie left of a column.
  [[nodiscard]] Index count_before(Range blocks, Index col) const {
    const auto own = columns.subspan(blocks.begin, blocks.size());
    const auto found = std::lower_bound(own.begin(), own.end(), col / block.cols);
    const bool is_cut = found != own.end() && *found == col / block.cols;
    return (found - own.begin()) * block.cols + (is_cut ? col % block.cols : 0);
  }

  Shape shape;
  Shape block;
  Index per_group;
  std::span<const Index> starts;
  std::span<const std::int32_t> columns;
  /// Where each block's values are; empty if they lie in order.
  std::span<const Index> places;

 private:
  // The stored blocks, sorted by group and block column, and the block row of each.
  struct ByColumn {
    explicit ByColumn(const Pattern& pattern) : rows(pattern.num_blocks()) {
      const Shape grid = pattern.grid();
      const auto indptr = pattern.indptr();
      const auto indices = pattern.indices();
      std::vector<Index> lines(pattern.num_blocks());
      for (Index line = 0; line + 1 < std::ssize(indptr); ++line) {
        std::fill(lines.begin() + indptr[line], lines.begin() + indptr[line + 1], line);
      }
      blocks =
          sort_into_buckets(pattern.num_blocks(), pattern.num_masks() * grid.cols,
                            [&](Index i) { return lines[i] / grid.rows * grid.cols + indices[i]; });
      for (Index i = 0; i < std::ssize(rows); ++i) {
        rows[i] = static_cast<std::int32_t>(lines[blocks.items[i]] % grid.rows);
      }
    }

    Buckets blocks;
    std::vector<std::int32_t> rows;
  };
};

}  // namespace tilemul
