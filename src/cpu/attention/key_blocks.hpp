#pragma once

#include <span>

#include "backend/attention.hpp"
#include "matrix/masks.hpp"

namespace tilemul::cpu {

/// The ascending key blocks of each block row: a pattern's own, or the caller's lists put in order.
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

/// A call, with its pattern or its lists in the one form that tiles are cut from.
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
