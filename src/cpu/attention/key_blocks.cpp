#include "cpu/attention/key_blocks.hpp"

#include <algorithm>

#include "matrix/support.hpp"

namespace tilemul::cpu {

KeyBlocks::KeyBlocks(const Pattern& pattern)
    : block(pattern.block()),
      per_group(pattern.grid().rows),
      starts(pattern.indptr()),
      columns(pattern.indices()),
      masks(Masks::of(pattern)) {}

KeyBlocks::KeyBlocks(const Lists& lists) : block(lists.block), per_group(lists.per_group()) {
  const Index count = lists.groups() * per_group;
  own_starts_.reserve(count + 1);
  own_starts_.push_back(0);
  for (Index row = 0; row < count; ++row) {
    const std::int32_t* list = lists.row(row);
    for (Index entry = 0; entry < lists.length(); ++entry) {
      const std::int32_t column = list[entry * lists.strides[3]];
      if (column == -1) continue;
      if (column < 0 || column >= lists.columns) {
        const Index group = row / per_group;
        fail<ArgumentError>(
            "blocks has ", column, " at ",
            Dims{group / lists.extents[1], group % lists.extents[1], row % per_group, entry},
            "; the keys have ", lists.columns, " blocks of ", block.cols, ", and -1 pads a list");
      }
      own_columns_.push_back(column);
    }
    const std::span own = std::span(own_columns_).subspan(own_starts_.back());
    if (!std::ranges::is_sorted(own)) std::ranges::sort(own);
    own_columns_.resize(own_columns_.size() - (own.end() - std::unique(own.begin(), own.end())));
    own_starts_.push_back(std::ssize(own_columns_));
  }
  starts = own_starts_;
  columns = own_columns_;
}

}  // namespace tilemul::cpu
