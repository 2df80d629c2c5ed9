#pragma once

#include "plan/chip/slice.hpp"
#include "schedule/planned.hpp"

namespace tilemul {

/// Pieces are widened until (blocks + lines) × pieces is within these limits, which keeps the
/// planner within about a gigabyte. The lower one is for methods that make a task for every few
/// units.
inline constexpr Index kMostUnits = Index{1} << 24;
inline constexpr Index kMostChunkedUnits = Index{1} << 22;

struct Method {
  /// What the method hands to the partitioner.
  enum Partitions : std::uint8_t { nothing, lines, units };

  std::string_view name;
  Cutting (*cut)(const Slice&);
  Index most_units = kMostUnits;
  Partitions partitions = nothing;
  /// Whether the method obeys PlanOptions::memory_share and Slice::frugal.
  bool keeps_memory_share = false;
};

/// Even runs of block rows, not tuned to any kernel: for modelled chips, and for several passes.
Cutting cut_rows(const Slice& slice);

/// Each team of tiles takes one piece. Within a team, the partitioner groups the strips into parts.
/// A part's tiles share its strips, and cut them only if balance requires it.
Cutting cut_strip(const Slice& slice);
/// Teams as in cut_strip, whose tiles take whole rows or whole columns, whichever balances better.
Cutting cut_stripv0(const Slice& slice);

/// The partitioner places tasks and inputs together, so that few bytes cross between tiles.
Cutting cut_block(const Slice& slice);
/// Tasks go, largest first, to the tile with the least work.
Cutting cut_block_naive(const Slice& slice);
/// Cuts the sum into ranges, and in each fills the tiles along a serpentine walk of the output.
Cutting cut_block_group2(const Slice& slice);

/// Searches for the numbers of column bands and of pieces that are fastest within a share of
/// memory.
Cutting cut_static(const Slice& slice);

}  // namespace tilemul
