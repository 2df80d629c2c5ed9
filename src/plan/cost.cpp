#include "plan/cost.hpp"

#include <limits>

#include "cpu/model/tiling.hpp"
#include "cuda/model/tiling.hpp"
#include "support/numbers.hpp"

namespace tilemul {
namespace {

constexpr double kTaskCycles = 100;
constexpr double kReductionCycles = 20;

}  // namespace

Rates::Rates(const Space& space, const Target& target) {
  const CanonicalProblem& form = space.form;
  if (target.gpu) {
    model_gpu(space, target);
    return;
  }
  if (!target.chip) {
    const Index size = std::max<Index>(space.problem.size, 1);
    const double cycles = space.sampled ? cpu::choose_sampled_tiling(form, target, size).cycles
                                        : cpu::choose_tiling(form, target, size, 1).cycles;
    per_column_ = cycles / real(size) / real(std::max<Index>(form.num_blocks, 1));
    meeting_ = cpu::kTeamCycles;
    return;
  }
  // A tile's matrix unit sums this many terms at once, whether or not the block has them.
  constexpr Index kDepthStep = 16;
  const Chip& chip = *target.chip;
  const double macs =
      size_of(form.dtype) == 2 ? chip.half_macs : chip.float32_macs * 4 / real(size_of(form.dtype));
  clock_hz_ = chip.clock_hz;
  local_bytes_ = 8;
  per_block_ = 16 + (space.sampled ? 0 : real(space.bytes(kBlock, 0)) / local_bytes_);
  per_column_ =
      real(form.block.rows * round_up(form.block.cols, space.sampled ? 1 : kDepthStep)) / macs;
  width_step_ = space.sampled ? kDepthStep : 1;
  exchange_bytes_ = chip.exchange_bytes_per_cycle;
  meeting_ = 200;
  bus_tiles_ = std::min(chip.bus_tiles, target.tiles);
}

// Models an A100's multiprocessor from its data sheet, as bound by arithmetic or by the L2 cache.
void Rates::model_gpu(const Space& space, const Target& target) {
  const CanonicalProblem& form = space.form;
  const Index size = space.problem.size;
  const GpuTiling tiling =
      space.sampled ? choose_sampled_gpu_tiling(form) : choose_gpu_tiling(form, size, target.tiles);
  const double macs =
      tiling.kernel == GpuKernel::tensor ? 1024 : 256 / real(size_of(sum_type(form.dtype)));
  const Index strips = ceil_div(form.block.rows, tiling.rows);
  const double loaded = real(strips * form.block.cols * size_of(form.dtype));
  clock_hz_ = 1.41e9;
  per_block_ = real(space.bytes(kBlock, 0)) / local_bytes_;
  per_column_ = std::max(real(form.block.area()) / macs, loaded / local_bytes_);
  // Tiles have no memory of their own: what they would exchange is counted as loads.
  exchange_bytes_ = std::numeric_limits<double>::infinity();
  meeting_ = cpu::kTeamCycles;
  tiles_at_once_ = target.tiles;
  spread_ = real(strips * (space.sampled ? 1 : std::max<Index>(ceil_div(size, tiling.cols), 1)));
}

double Rates::multiply(Index blocks, Index width, Index stored_bytes) const {
  return kTaskCycles + real(stored_bytes) / local_bytes_ +
         real(blocks) * (per_block_ + per_column_ * real(round_up(width, width_step_)));
}

double Rates::reduce(Index bytes) const { return kReductionCycles + real(bytes) / local_bytes_; }

double Rates::exchange(double bytes) const { return meeting_ + bytes / exchange_bytes_; }

}  // namespace tilemul
