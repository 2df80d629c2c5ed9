#pragma once

// The CPU's cost model: which kernel runs a product, in what register and cache tiles, and how long
// that is likely to take. The partition method, the back end and the choice of block all ask it.

#include <vector>

#include "cpu/kernel.hpp"
#include "schedule/canonical.hpp"
#include "schedule/planned.hpp"

namespace tilemul::cpu {

/// Its rows and columns are counted in blocks.
struct Tiling {
  const SpmmKernel* kernel = nullptr;
  /// Whether each thread copies its panels of the dense operand. Otherwise all read it in place, or
  /// from one shared copy if its type or strides require that.
  bool packs = false;
  /// The width of a panel; or by column, how many columns take turns.
  Index vectors = 1;
  int tallest_supernode = 1;
  /// Columns that are used up while they are in cache, and the most that a thread keeps packed.
  Index chunk_cols = 0;
  Index resident_cols = 0;
  /// Rows that are summed together: when the sum is cut into chunks, and when not.
  Index chunked_band_rows = 1;
  Index band_rows = 1;
  /// The most values in a step. Those that must be converted for it then stay in the L2 cache.
  Index step_elements = 32768;
  /// The estimate for one thread's share.
  double cycles = 0;
  /// The work of a row as such, in blocks.
  double row_cost = 0;
  /// Whether bound slabs are kept without their zeros.
  bool compresses = false;

  /// One column of the dense operand at a time, with the lanes along the block.
  [[nodiscard]] bool by_column() const { return kernel->most_vectors == 0; }
  /// Then the chunks are the spans of cpu/int8_limits.hpp, and a step lies in one.
  [[nodiscard]] bool is_int8() const { return kernel->weights == DType::int8; }
  /// Then `vectors` counts the tokens of a panel, and a step is a whole band.
  [[nodiscard]] bool fills_slabs() const { return kernel->packing == Packing::slabs; }
};

/// For a thread that computes `width` columns of one in `parts` of the block rows: every way to do
/// it, and the one with the lowest estimate.
std::vector<Tiling> candidate_tilings(const CanonicalProblem& problem, const Target& target,
                                      Index width, Index parts);
Tiling choose_tiling(const CanonicalProblem& problem, const Target& target, Index width,
                     Index parts);

/// One tiling serves all tasks: these are for a task of the mean width and length. A measured one
/// is taken if this machine has it. What the chosen one needs of the system has been granted.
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
