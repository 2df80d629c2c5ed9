#pragma once

// The loop order of sparse × dense, worked out once per plan. Rows and columns here are those of
// blocks. For each panel of the dense operand, a task walks the steps of its run:
//
//                chunk 0    chunk 1              panel             sums
//              ┌──────────┬──────────┐          ┌─────┐          ┌─────┐
//     band 0   │ a  b     │    c     │          │ 0   │ chunk 0  │     │ band 0
//              │    d     │ e     f  │    ×     │     │     =    │     │
//              ├──────────┼──────────┤          ├─────┤          ├─────┤
//     band 1   │ g        │       h  │          │ 1   │ chunk 1  │     │ band 1
//              └──────────┴──────────┘          └─────┘          └─────┘
//
//     step   packs         segments            stores
//     0      chunks 0, 1   [d] [a b]
//     1                    adds [c] [e f]      band 0
//     2                    [g]
//     3                    adds [h]            band 1
//
// A chunk is as much of the panel as stays in a cache, and a band as many sums. A segment is what
// one row has in one step. A panel that is too long to keep is packed again, chunk by chunk, for
// each band.

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/kernel.hpp"
#include "cpu/model/tiling.hpp"
#include "cpu/runtime/task_phases.hpp"
#include "cpu/spmm/slabs.hpp"

namespace tilemul::cpu {

/// Consecutive rows or columns of one group.
struct BlockSpan {
  std::int32_t first;
  std::int32_t count;
};

/// Consecutive block rows of a finished band.
struct OutputSpan {
  BlockSpan rows;
  /// The first one's place in the band, and among all the outputs of its run.
  std::int32_t in_band;
  std::int32_t in_run;
};

struct Step {
  Index group;
  /// The block column at the top of the packed panel. Layout::inputs count from it.
  Index origin;
  /// Runs of Layout's arrays.
  Range packs;
  Range segments;
  Range blocks;
  Range stores;
  Index first_input;
  /// The block rows of the step's band if they are consecutive and not ragged; otherwise none.
  BlockSpan whole_band;
  /// If the step starts a band, where work can be taken up: the step that packs the band's panel.
  std::optional<Index> resumes_after;
  /// Of its supernodes (supernodes.hpp), which count as one block in `segments` and `inputs`; or 1.
  int height;
  bool accumulate;
  /// Whether the blocks are consecutive in the matrix's own values.
  bool in_order;
  /// Of its first block. Fetched from Layout::places, it would stall every step on memory.
  Index first_place = 0;
};

struct Layout {
  static constexpr Index kMostAhead = 256;

  Layout(const Problem& problem, const Schedule& schedule, const Tiling& tiling);
  [[nodiscard]] std::size_t memory_bytes() const;

  /// For each task: its steps, and how many outputs they store.
  std::vector<Range> task_steps;
  std::vector<Index> task_outputs;
  /// Reductions that only clear a few empty rows, which the band around them stores instead.
  std::vector<bool> absorbed;

  std::vector<Step> steps;
  std::vector<BlockSpan> packs;
  std::vector<Segment> segments;
  std::vector<OutputSpan> stores;
  /// For each block in the order of use: its block column, and its number in the pattern.
  std::vector<std::uint32_t> inputs;
  std::vector<Index> places;
  /// Takes the place of `inputs` for single elements, if they fit. Indices are then a third of what
  /// streams through the L1 cache, not half.
  std::vector<std::uint16_t> short_inputs;
  /// Those arrays go on for kMostAhead more, so that prefetching needs no bounds.
  Index num_blocks = 0;
  /// Takes the place of the segments and blocks if those are filled, with a band for each step.
  SlabLayout slabs;

  /// The most that any step needs.
  Index panel_cols = 0;
  Index band_rows = 0;
  Index step_blocks = 0;
  Index step_segments = 0;
  /// Whether every step is.
  bool in_order = true;
  /// Whether at least the blocks of each segment are.
  bool has_whole_segments = true;
  /// Then blocks lie as in slices.hpp, and not segment after segment.
  bool is_sliced = false;
};

}  // namespace tilemul::cpu
