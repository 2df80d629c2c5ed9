#pragma once

#include "matrix/grid.hpp"
#include "support/buckets.hpp"

namespace tilemul {

/// The block rows of a matrix as it is seen, which for a transposed one are the stored columns.
class BlockRows {
 public:
  BlockRows(const Pattern& pattern, bool transposed)
      : shape(transposed ? pattern.shape().transposed() : pattern.shape()),
        block(transposed ? pattern.block().transposed() : pattern.block()),
        per_group(transposed ? pattern.grid().cols : pattern.grid().rows),
        starts(pattern.indptr()),
        columns(pattern.indices()) {
    if (!transposed) return;
    std::vector<BlockPlace> stored;
    for_each_block(pattern, [&](const BlockPlace& place) { stored.push_back(place); });
    by_column_ =
        sort_into_buckets(pattern.num_blocks(), pattern.num_masks() * per_group,
                          [&](Index i) { return stored[i].group * per_group + columns[i]; });
    for (const Index i : by_column_.items) {
      rows_.push_back(static_cast<std::int32_t>(stored[i].row / block.cols));
    }
    starts = by_column_.starts;
    columns = rows_;
    places = by_column_.items;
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
  Buckets by_column_;
  std::vector<std::int32_t> rows_;
};

}  // namespace tilemul
