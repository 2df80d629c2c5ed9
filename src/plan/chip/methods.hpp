#pragma once

#include "plan/chip/slice.hpp"
#include "schedule/planned.hpp"

namespace tilemul {

/// Pieces are widened so that blocks and lines × pieces stay below these, and the planner's memory
/// within about a gigabyte. Methods that make a task for every few units afford fewer.
inline constexpr Index kMostUnits = Index{1} << 24;
inline constexpr Index kMostChunkedUnits = Index{1} << 22;

struct Method {
  /// What it gives to the partitioner.
  enum Partitions : std::uint8_t { nothing, lines, units };

  std::string_view name;
  Cutting (*cut)(const Slice&);
  Index most_units = kMostUnits;
  Partitions partitions = nothing;
  /// Whether it is bound by PlanOptions::memory_share, and heeds Slice::frugal.
  bool keeps_memory_share = false;
};

/// Even runs of block rows, without any kernels in mind: for model targets, and for several passes.
Cutting cut_rows(const Slice& slice);

/// Teams of tiles take a piece each. Within a team, the partitioner groups the strips, and a part's
/// tiles share its strips, whole if they can and cut if they must.
Cutting cut_strip(const Slice& slice);
/// The same teams, on whole rows or on whole columns, whichever balances better.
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
