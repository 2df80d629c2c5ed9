#pragma once

// The CPU's cost model: which kernel runs a product, in what register and cache tiles, and how long
// that is likely to take. The partition method, the back end and the choice of block all ask it.

#include <vector>

#include "cpu/kernel.hpp"
#include "schedule/canonical.hpp"
#include "schedule/planned.hpp"

namespace tilemul::cpu {

/// A kernel and its tile sizes. Rows and columns are counted in blocks.
struct Tiling {
  const SpmmKernel* kernel = nullptr;
  /// Whether each thread copies its panels of the dense operand. Otherwise all read it in place, or
  /// from one shared copy if its type or strides require that.
  bool packs = false;
  /// The width of a panel in vectors; or if by_column(), how many columns take turns on each step.
  Index vectors = 1;
  int tallest_supernode = 1;
  /// The columns in a chunk, which is used up while it is in cache; and the most columns that a
  /// thread keeps packed.
  Index chunk_cols = 0;
  Index resident_cols = 0;
  /// The rows in a band, which are summed together: when the sum is cut into chunks, and when not.
  Index chunked_band_rows = 1;
  Index band_rows = 1;
  /// The most values in a step. The limit keeps values that are packed step by step in the L2
  /// cache.
  Index step_elements = 32768;
  /// The estimate for one thread's share.
  double cycles = 0;
  /// The fixed cost of a block row, as a multiple of the cost of a block.
  double row_cost = 0;
  /// Whether bound slabs are kept without their zeros.
  bool compresses = false;

  /// Whether the kernel takes one column of the dense operand at a time, with lanes along the
  /// block.
  [[nodiscard]] bool by_column() const { return kernel->most_vectors == 0; }
  /// For int8, the chunks are the spans of cpu/int8_limits.hpp, and a step lies within one span.
  [[nodiscard]] bool is_int8() const { return kernel->weights == DType::int8; }
  /// For slabs, `vectors` counts the tokens of a panel, and a step is a whole band.
  [[nodiscard]] bool fills_slabs() const { return kernel->packing == Packing::slabs; }
};

/// All possible tilings, and the one with the lowest estimate, for a thread that computes `width`
/// columns of 1/`parts` of the block rows.
std::vector<Tiling> candidate_tilings(const CanonicalProblem& problem, const Target& target,
                                      Index width, Index parts);
Tiling choose_tiling(const CanonicalProblem& problem, const Target& target, Index width,
                     Index parts);

/// The same for a schedule. One tiling serves all its tasks, so these assume a task of the mean
/// width and length. `choose_tiling` prefers the `measured` tiling if this machine has it, and
/// returns only a kernel that the system permits (see is_granted).
std::vector<Tiling> candidate_tilings(const CanonicalProblem& problem, const Target& target,
                                      const Schedule& schedule);
Tiling choose_tiling(const CanonicalProblem& problem, const Target& target,
                     const Schedule& schedule, const std::optional<TilingRecord>& measured = {});

TilingRecord record_of(const Tiling& tiling, const Target& target);

struct SampledTiling {
  const SddmmKernel* kernel;
  /// The estimate for the whole product on one thread.
  double cycles;
};

double sampled_cycles(const SddmmKernel& kernel, const CanonicalProblem& problem,
                      const Target& target, Index inner);
std::vector<SampledTiling> candidate_sampled_tilings(const CanonicalProblem& problem,
                                                     const Target& target, Index inner);
SampledTiling choose_sampled_tiling(const CanonicalProblem& problem, const Target& target,
                                    Index inner);

/// About two microseconds: what it takes to start and join a team whose threads are spinning.
inline constexpr double kTeamCycles = 6000;

/// How many threads are worth waking for this much work.
int useful_threads(double cycles, const Target& target);

}  // namespace tilemul::cpu
