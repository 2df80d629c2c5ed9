#pragma once

#include "tilemul/pattern.hpp"

namespace tilemul {

/// The keys from a query's position − `before` to its position + `after`, both included.
struct Window {
  static constexpr Index kUnlimited = Index{1} << 40;
  Index before = kUnlimited;
  Index after = kUnlimited;
};

struct BigBirdOptions {
  /// Tokens on each side of the diagonal, and at the start. By default one block's worth.
  std::optional<Index> window{};
  std::optional<Index> global_tokens{};
  /// Further blocks in each row, or all that are left.
  Index random_blocks = 3;
  std::uint64_t seed = 0;
  /// Of the window and the global tokens. The random blocks are whole.
  Cover cover = Cover::whole;
};

/// Patterns for attention among `length` tokens. Each has the blocks that hold a pair of tokens
/// that it describes: whole, or masked to exactly those pairs.
namespace patterns {

Pattern window(Index length, Shape block, Window reach, Cover cover = Cover::whole);
/// Always exact.
Pattern causal(Index length, Shape block);
/// The first `count` tokens see all, and are seen by all.
Pattern global_tokens(Index length, Shape block, Index count, Cover cover = Cover::whole);
/// Tokens see those that are a multiple of `stride` away, in both directions.
Pattern strided(Index length, Shape block, Index stride, Cover cover = Cover::whole);
/// A window, global tokens and random blocks. One seed gives one pattern on every platform.
Pattern bigbird(Index length, Shape block, const BigBirdOptions& options = {});

}  // namespace patterns
}  // namespace tilemul
