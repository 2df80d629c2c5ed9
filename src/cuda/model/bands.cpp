#include "cuda/model/bands.hpp"

#include "support/numbers.hpp"

namespace tilemul {
namespace {

// What one multiprocessor does in a cycle, while all the others work too.
constexpr double kLoadedBytes = 24;
constexpr double kMultiplyAdds = 700;
constexpr double kStoredSums = 8;

constexpr double kStartCycles = 4000;
constexpr double kStepCycles = 150;

}  // namespace

std::optional<BandTiling> choose_band_tiling(const CanonicalProblem& form) {
  // Blocks of 64 rows or more are already limited by arithmetic, so bands would not help them.
  if (size_of(form.dtype) != 2 || form.block.rows >= 64) return {};
  for (const int rows : {32, 16}) {
    const BandTiling tiling = band_tiling(rows);
    // The padding of a block may hold anything, so no cell may cross the edge of the summed axis.
    if (form.block.rows % rows == 0 && form.block.cols % tiling.cell_depth() == 0 &&
        form.shape.cols % tiling.cell_depth() == 0) {
      return tiling;
    }
  }
  return {};
}

double band_cycles(const BandTiling& tiling, Index rows, Index depth, Index elements) {
  const double loading = 2 * real(depth * tiling.cols + elements) / kLoadedBytes;
  const double multiplying = real(elements * tiling.cols) / kMultiplyAdds +
                             kStepCycles * real(ceil_div(depth, kStepDepth));
  return kStartCycles + std::max(loading, multiplying) + real(rows * tiling.cols) / kStoredSums;
}

double tiled_cycles(const CanonicalProblem& form, Index size, int multiprocessors) {
  const GpuTiling tiling = choose_gpu_tiling(form, size, multiprocessors);
  const double elements = real(form.num_blocks * form.block.area());
  const double loaded =
      2 * elements * (real(size) / tiling.rows + real(ceil_div(size, tiling.cols)));
  return kStartCycles +
         std::max(loaded / kLoadedBytes, elements * real(size) / kMultiplyAdds) / multiprocessors;
}

}  // namespace tilemul
