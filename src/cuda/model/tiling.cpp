#include "cuda/model/tiling.hpp"

#include <algorithm>
#include <bit>

#include "support/numbers.hpp"

namespace tilemul {
namespace {

// The tallest tile that leaves at most a quarter of its rows idle, or else the shortest tile.
GpuTiling tallest_tiling(const CanonicalProblem& form) {
  const bool is_tensor = size_of(form.dtype) == 2 && form.block.rows % kTensorSide == 0 &&
                         form.block.cols % kTensorSide == 0;
  const GpuKernel kernel = is_tensor ? GpuKernel::tensor : GpuKernel::fma;
  const int lowest = is_tensor ? kTensorSide : 8;
  int rows = 8 * lowest;
  while (rows > lowest && 4 * form.block.rows < 3 * round_up(form.block.rows, rows)) rows /= 2;
  return {kernel, rows, tile_cols(kernel, rows)};
}

GpuTiling thin_tiling(const CanonicalProblem& form, Index size) {
  // Decoding is limited by reading the values, so a lane reads 16 bytes of them for all columns.
  const auto packed = static_cast<int>(16 / size_of(form.dtype));
  const bool decodes =
      size <= kThinSide && form.block.rows > 1 && form.block.cols % packed == 0 && !form.by_columns;
  const int run = decodes ? packed : 1;
  const int each = (decodes ? size > 1 : size >= Index{2} * kWarp) ? kThinSide : 1;
  const int across = lanes_for(ceil_div(size, each));
  const Index block_rows = std::max<Index>(form.groups * form.grid.rows, 1);
  // A lane should get a few terms of an average row, to pay for the shuffles that add up the lanes.
  const Index terms = form.num_blocks * form.block.cols / block_rows;
  const int along = lanes_for(terms / std::max(run, 4), kWarp / across);
  return {GpuKernel::thin, form.block.rows == 1 ? 1 : kThinSide, across * each, across, along, run};
}

}  // namespace

int lanes_for(Index value, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::clamp<Index>(value, 1, most))));
}

GpuTiling choose_gpu_tiling(const CanonicalProblem& form, Index size, int multiprocessors) {
  if (form.block.rows <= kThinSide || size <= kThinSide) return thin_tiling(form, size);
  GpuTiling tiling = tallest_tiling(form);
  const auto leaves_gpu_idle = [&] {
    const double tiles = real(form.groups * form.grid.rows) *
                         real(ceil_div(form.block.rows, tiling.rows) * ceil_div(size, tiling.cols));
    return tiles < multiprocessors || 2 * size <= tiling.cols;
  };
  while (tiling.rows > 32 && leaves_gpu_idle()) {
    tiling.rows /= 2;
    tiling.cols = tile_cols(tiling.kernel, tiling.rows);
  }
  return tiling;
}

GpuTiling choose_sampled_gpu_tiling(const CanonicalProblem& form) {
  if (form.block.rows > 2) return tallest_tiling(form);
  return {GpuKernel::thin, 1, kWarp, 1, kWarp};
}

}  // namespace tilemul
