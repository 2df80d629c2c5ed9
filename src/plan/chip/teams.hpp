#pragma once

// What the two strip methods share: each piece has a team of tiles, and all teams use one order.

#include "plan/chip/slice.hpp"

namespace tilemul {

struct Teams {
  /// As many as keep the slowest within 5% of the best choice, when a team's work comes in `items`
  /// indivisible parts.
  Teams(const Slice& slice, Index items);

  [[nodiscard]] Index count() const { return std::ssize(tiles); }
  [[nodiscard]] Details details(double score) const;

  /// The tiles of each team: `size`, or one more, so that none is left over.
  std::vector<Range> tiles;
  Index size;
};

/// The worst of load/mean and mean/load among the loads that are not zero, plus how many are zero.
double score_of(std::span<const Index> loads);

/// Appends the blocks of some lines to the order, and returns their run.
Range append_lines(Cutting& cutting, const Lines& lines, std::span<const Index> which);

}  // namespace tilemul
