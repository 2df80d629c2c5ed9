#pragma once

// The loop order of sparse_dense and dense_sparse, worked out once per plan. For each panel of the
// dense operand, a task walks the steps of its run:
//
//   pack some input lines → multiply segments into the sums of a band of output lines → store a
//   band

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/agenda.hpp"
#include "cpu/kernels/table.hpp"
#include "plan/tiling.hpp"

namespace tilemul::cpu {

/// Consecutive lines of one group.
struct LineSpan {
  std::int32_t first;
  std::int32_t count;
};

/// Consecutive output lines of a finished band.
struct OutputSpan {
  LineSpan lines;
  /// The first one's place in the band, and among all the outputs of its run.
  std::int32_t in_band;
  std::int32_t in_run;
};

struct Step {
  Index group;
  /// The input line at the top of the packed panel. Layout::inputs count from it.
  Index origin;
  /// Runs of Layout's arrays.
  Range packs;
  Range segments;
  Range blocks;
  Range stores;
  Index first_input;
  /// The output lines of the step's band if they are consecutive and not ragged; otherwise none.
  LineSpan whole_band;
  /// If the step starts a band, where work can be taken up: the step that packs the band's panel.
  std::optional<Index> resumes_after;
  /// Of its stacks (stacks.hpp), which count as one block in `segments` and `inputs`; or 1.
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
  /// Reductions that only clear a few empty lines, which the band around them stores instead.
  std::vector<bool> absorbed;

  std::vector<Step> steps;
  std::vector<LineSpan> packs;
  std::vector<Segment> segments;
  std::vector<OutputSpan> stores;
  /// For each block in the order of use: its input line, and its number in the pattern.
  std::vector<std::uint32_t> inputs;
  std::vector<Index> places;
  /// Takes the place of `inputs` for single elements, if they fit. Indices are then a third of what
  /// streams through the L1 cache, not half.
  std::vector<std::uint16_t> short_inputs;
  /// Those arrays go on for kMostAhead more, so that prefetching needs no bounds.
  Index num_blocks = 0;

  /// The most that any step needs.
  Index panel_lines = 0;
  Index band_lines = 0;
  Index step_blocks = 0;
  /// Whether every step is.
  bool in_order = true;
};

}  // namespace tilemul::cpu
