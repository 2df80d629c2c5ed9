#pragma once

// The CPU's cost model: which kernel runs a product, in what register and cache tiles, and how long
// that is likely to take. The partition method, the back end and the choice of block all ask it.

#include <vector>

#include "plan/frame.hpp"
#include "tilemul/schedule.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

struct Tiling {
  /// One column of the dense operand at a time, with the lanes along the block.
  bool vector_path = false;
  /// bfloat16 dot products, each of two steps of the sum.
  bool pairs = false;
  /// Whether each thread copies its panels of the dense operand. Otherwise all read it in place, or
  /// from one shared copy if its type or strides require that.
  bool packs = false;
  /// The width of a panel.
  Index vectors = 1;
  /// If above 1, single elements of neighbouring lines are multiplied in stacks up to this height.
  int tallest_stack = 1;
  /// Input lines that are used up while they are in cache, and the most that a thread keeps packed.
  Index chunk_lines = 0;
  Index resident_lines = 0;
  /// Output lines that are summed together: when the sum is cut into chunks, and when not.
  Index chunked_band_lines = 1;
  Index band_lines = 1;
  /// The most values in a step. Those that must be converted for it then stay in the L2 cache.
  Index step_elements = 32768;
  /// The estimate for one thread's share.
  double cycles = 0;
  /// The work of an output line as such, in blocks.
  double line_cost = 0;
};

/// For a thread that computes `width` columns of one in `parts` of the output lines: every way to
/// do it, and the one with the lowest estimate.
std::vector<Tiling> candidate_tilings(const Frame& frame, const Target& target, Index width,
                                      Index parts);
Tiling choose_tiling(const Frame& frame, const Target& target, Index width, Index parts);

/// One tiling serves all tasks: these are for a task of the mean width and length.
std::vector<Tiling> candidate_tilings(const Frame& frame, const Target& target,
                                      const Schedule& schedule);
Tiling choose_tiling(const Frame& frame, const Target& target, const Schedule& schedule);

struct SampledTiling {
  /// Lanes along the inner dimension, for narrow blocks; otherwise along the block's rows.
  bool dots = false;
  bool pairs = false;
  /// The estimate for the whole product on one thread.
  double cycles = 0;
};

SampledTiling choose_sampled_tiling(const Frame& frame, const Target& target, Index inner);

/// The size whose plan is about as good as this size's own. Small ones decide the kernel and the
/// split between threads; large ones only add panels.
Index size_class(Index size);

/// About two microseconds: what it takes to start and join a team whose threads are spinning.
inline constexpr double kTeamCycles = 6000;

/// How many threads are worth waking for this much work.
int useful_threads(double cycles, const Target& target);

}  // namespace tilemul
