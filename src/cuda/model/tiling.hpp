#pragma once

// Chooses the GPU kernel for a product, and its tiles. The planning method, the cost model and the
// back end all use this choice, and the kernels are compiled with these constants.

#include "schedule/canonical.hpp"

namespace tilemul {

inline constexpr int kWarp = 32;
inline constexpr int kProductThreads = 4 * kWarp;
/// The side of the squares that tensor cores multiply.
inline constexpr int kTensorSide = 16;
/// How many rows or columns a lane of a thin kernel sums, if it takes more than one.
inline constexpr int kThinSide = 4;

enum class GpuKernel : std::uint8_t {
  tensor,  ///< a tile in shared memory, on tensor cores
  fma,     ///< a tile in shared memory, by multiply-adds
  thin,    ///< a team of lanes, straight from global memory: for low blocks, and for vectors
};

struct GpuTiling {
  GpuKernel kernel;
  /// The outputs of one thread block, or in a thin kernel of one team of lanes.
  int rows;
  int cols;
  /// A team has `across` lanes over the columns, times `along` lanes that share each sum.
  int across = 1;
  int along = 1;
  /// The neighbouring terms that a lane loads at once.
  int run = 1;

  /// How many tiles of outputs a thread block holds.
  [[nodiscard]] constexpr int teams() const {
    return kernel == GpuKernel::thin ? kProductThreads / (across * along) : 1;
  }
};

/// Registers hold at most 128 sums in each of 128 threads. Tiles of 16 and 32 rows are limited by
/// loading the dense operand at any width, so they stay narrow, which gives more thread blocks.
constexpr int tile_cols(GpuKernel kernel, int rows) {
  return kernel == GpuKernel::tensor && rows == 64 ? 256 : 128;
}

GpuTiling choose_gpu_tiling(const CanonicalProblem& form, Index size, int multiprocessors);
GpuTiling choose_sampled_gpu_tiling(const CanonicalProblem& form);

/// The least power of two that is at least `value`, but at most `most`.
int lanes_for(Index value, int most = kWarp);

}  // namespace tilemul
