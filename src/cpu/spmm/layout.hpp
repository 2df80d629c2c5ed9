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
// A *chunk* is as much of the panel as stays in a cache, and a *band* is as many rows of sums as
// stay in a cache. A *segment* is the blocks that one row has in one step. A panel that is too long
// to keep is packed again for each band, chunk by chunk.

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
  /// The index of the first row within the band, and among all the outputs of its run.
  std::int32_t in_band;
  std::int32_t in_run;
};

struct Step {
  Index group;
  /// The block column at the top of the packed panel. Layout::inputs count from it.
  Index origin;
  /// Ranges in Layout's arrays. `blocks` is a range of Layout::places.
  Range packs;
  Range segments;
  Range blocks;
  Range stores;
  Index first_input;
  /// The block rows of the step's band. Empty unless they are consecutive and the matrix's edge
  /// does not cut the last one short.
  BlockSpan whole_band;
  /// Set if this step starts a band, so that a thread can begin its work here. It is the number of
  /// the step that packs the band's panel.
  std::optional<Index> resumes_after;
  /// The height of the step's supernodes (supernodes.hpp), or 1 without any. A supernode counts as
  /// one block in `segments` and `inputs`.
  int height;
  bool accumulate;
  /// Whether the blocks are consecutive in the matrix's own values.
  bool in_order;
  /// The place of the step's first block. Reading it from Layout::places would stall every step on
  /// memory.
  Index first_place = 0;
};

struct Layout {
  static constexpr Index kMostAhead = 256;

  Layout(const Problem& problem, const Schedule& schedule, const Tiling& tiling);
  [[nodiscard]] std::size_t memory_bytes() const;

  /// For each task: its steps, and how many outputs they store.
  std::vector<Range> task_steps;
  std::vector<Index> task_outputs;
  /// For each reduction: whether it only clears a few empty rows, which the band around them stores
  /// instead.
  std::vector<bool> absorbed;

  std::vector<Step> steps;
  std::vector<BlockSpan> packs;
  std::vector<Segment> segments;
  std::vector<OutputSpan> stores;
  /// For each block in the order of use: its block column, and its number in the pattern.
  std::vector<std::uint32_t> inputs;
  std::vector<Index> places;
  /// Replaces `inputs` for 1×1 blocks if all fit in 16 bits. Indices are then a third of the bytes
  /// that stream through the L1 cache, instead of half.
  std::vector<std::uint16_t> short_inputs;
  /// `inputs`, `short_inputs` and `places` end in kMostAhead spare entries, which this count leaves
  /// out, so that prefetching needs no bounds check.
  Index num_blocks = 0;
  /// Replaces the segments and blocks if the kernel takes slabs. Each step is then one band.
  SlabLayout slabs;

  /// The most that any step needs.
  Index panel_cols = 0;
  Index band_rows = 0;
  Index step_blocks = 0;
  Index step_segments = 0;
  /// Whether Step::in_order holds for every step.
  bool in_order = true;
  /// Whether the blocks of each segment are consecutive in the matrix's own values.
  bool has_whole_segments = true;
  /// Whether the blocks are ordered as in slices.hpp, instead of segment after segment.
  bool is_sliced = false;
};

}  // namespace tilemul::cpu
