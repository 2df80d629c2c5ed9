#include "cuda/model/tiling.hpp"

#include <algorithm>
#include <bit>

#include "support/numbers.hpp"

namespace tilemul {
namespace {

// The tallest tile that leaves less than a quarter of its rows idle; or else the lowest.
GpuTiling tallest_tiling(const CanonicalProblem& canonical) {
  const bool is_tensor = size_of(canonical.dtype) == 2 && canonical.block.rows % kTensorSide == 0 &&
                         canonical.block.cols % kTensorSide == 0;
  const GpuKernel kernel = is_tensor ? GpuKernel::tensor : GpuKernel::fma;
  const int lowest = is_tensor ? kTensorSide : 8;
  int rows = 8 * lowest;
  while (rows > lowest && 4 * canonical.block.rows < 3 * round_up(canonical.block.rows, rows))
    rows /= 2;
  return {kernel, rows, tile_cols(kernel, rows)};
}

GpuTiling thin_tiling(const CanonicalProblem& canonical, Index size) {
  const int each = size >= Index{2} * kWarp ? kThinSide : 1;
  const int across = lanes_for(ceil_div(size, each));
  const Index block_rows = std::max<Index>(canonical.groups * canonical.grid.rows, 1);
  // A lane should have a few terms of a mean row, to pay for the shuffles that end it.
  const int along =
      lanes_for(canonical.num_blocks * canonical.block.cols / block_rows / 4, kWarp / across);
  return {GpuKernel::thin, canonical.block.rows == 1 ? 1 : kThinSide, across * each, across, along};
}

}  // namespace

int lanes_for(Index value, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<Index>(value, 1, most))));
}

GpuTiling choose_gpu_tiling(const CanonicalProblem& canonical, Index size, int multiprocessors) {
  if (canonical.block.rows <= kThinSide || size <= kThinSide) return thin_tiling(canonical, size);
  GpuTiling tiling = tallest_tiling(canonical);
  const auto leaves_gpu_idle = [&] {
    const double tiles =
        real(canonical.groups * canonical.grid.rows) *
        real(ceil_div(canonical.block.rows, tiling.rows) * ceil_div(size, tiling.cols));
    return tiles < multiprocessors || 2 * size <= tiling.cols;
  };
  while (tiling.rows > 32 && leaves_gpu_idle()) {
    tiling.rows /= 2;
    tiling.cols = tile_cols(tiling.kernel, tiling.rows);
  }
  return tiling;
}

GpuTiling choose_sampled_gpu_tiling(const CanonicalProblem& canonical) {
  if (canonical.block.rows > 2) return tallest_tiling(canonical);
  return {GpuKernel::thin, 1, kWarp, 1, kWarp};
}

}  // namespace tilemul
