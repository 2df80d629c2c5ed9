#pragma once

#include "tilemul/pattern.hpp"

namespace tilemul {

/// A sliding window: a query at position p sees the keys from p − `before` to p + `after`, both
/// included.
struct Window {
  static constexpr Index kUnlimited = Index{1} << 40;
  Index before = kUnlimited;
  Index after = kUnlimited;
};

/// Options of patterns::bigbird.
struct BigBirdOptions {
  /// How many tokens a query sees on each side of itself. By default one block's width.
  std::optional<Index> window{};
  /// How many tokens at the start are global. By default one block's width.
  std::optional<Index> global_tokens{};
  /// How many random blocks each block row gets in addition. A row with fewer free places gets them
  /// all.
  Index random_blocks = 3;
  std::uint64_t seed = 0;
  /// Applies to the window and the global tokens. The random blocks are always whole.
  Cover cover = Cover::whole;
};

/// Patterns for attention among `length` tokens. Each function has a rule for which tokens see
/// which, and stores the blocks that hold such a pair. Cover::whole keeps those blocks whole, and
/// Cover::exact masks them to exactly the pairs.
namespace patterns {

/// Each token sees those within `reach` of it.
Pattern window(Index length, Shape block, Window reach, Cover cover = Cover::whole);
/// Each token sees itself and all earlier tokens. The cover is always exact.
Pattern causal(Index length, Shape block);
/// The first `count` tokens see every token, and every token sees them.
Pattern global_tokens(Index length, Shape block, Index count, Cover cover = Cover::whole);
/// Tokens see those that are a multiple of `stride` away, in both directions.
Pattern strided(Index length, Shape block, Index stride, Cover cover = Cover::whole);
/// BigBird's pattern: a window, global tokens and random blocks. A seed gives the same pattern on
/// every platform.
Pattern bigbird(Index length, Shape block, const BigBirdOptions& options = {});

}  // namespace patterns
}  // namespace tilemul
