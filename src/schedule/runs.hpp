#pragma once

// Helpers for the methods that build schedules, and for the back ends that read them.

#include <algorithm>
#include <span>
#include <vector>

#include "tilemul/schedule.hpp"

namespace tilemul {

/// The different runs of `order` that tasks use. Tasks that share a run share its layout.
struct DistinctRuns {
  explicit DistinctRuns(const Schedule& schedule);

  std::vector<Range> runs;
  std::vector<Index> of_task;
};

/// Whether any task or reduction adds to the output.
bool adds_to_output(const Schedule& schedule);

/// The boundaries of even pieces, whose numbers of grains differ by at most one.
std::vector<Index> even_boundaries(Index size, Index pieces, Index grain);

std::vector<Index> identity_order(Index count);

/// Whether the schedule takes the block rows in their stored order and orientation. Its runs can
/// then be read off the pattern's `indptr`, with no table for each block.
bool follows_stored_rows(const Schedule& schedule, const Problem& problem);

/// Calls visit(block row, its blocks) for each row that has any of these blocks.
template <class Visit>
void for_each_row_of(std::span<const Index> indptr, Range blocks, const Visit& visit) {
  Index row = std::ranges::upper_bound(indptr, blocks.begin) - indptr.begin() - 1;
  for (Index at = blocks.begin; at < blocks.end; ++row) {
    const Index end = std::min(indptr[row + 1], blocks.end);
    if (end > at) visit(row, Range{at, end});
    at = end;
  }
}

}  // namespace tilemul
