#pragma once

#include <span>

#include "backend/attention.hpp"
#include "matrix/masks.hpp"

namespace tilemul::cpu {

/// Each block row's key blocks in ascending order, from a pattern or from the caller's lists.
class KeyBlocks {
 public:
  explicit KeyBlocks(const Pattern& pattern);
  /// Refuses an entry that is out of range.
  explicit KeyBlocks(const Lists& lists);
  KeyBlocks(const KeyBlocks&) = delete;
  KeyBlocks& operator=(const KeyBlocks&) = delete;

  Shape block;
  Index per_group;
  std::span<const Index> starts;
  std::span<const std::int32_t> columns;
  Masks masks{};

 private:
  std::vector<Index> own_starts_;
  std::vector<std::int32_t> own_columns_;
};

/// A call whose pattern or block lists have been converted to KeyBlocks.
struct HostCall : AttentionCall {
  explicit HostCall(const AttentionCall& call) : AttentionCall(call) {
    if (pattern) rows.emplace(*pattern);
    if (lists) rows.emplace(*lists);
  }

  /// The row of elements that a query has in `rows`.
  [[nodiscard]] Index row_of(Index sequence, Index query) const {
    return query + (lists ? 0 : sequences[sequence].offset);
  }

  std::optional<KeyBlocks> rows;
};

}  // namespace tilemul::cpu
