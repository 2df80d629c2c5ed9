#include "api/devices.hpp"

#include "backend/buffers.hpp"
#include "cpu/backend.hpp"
#include "cpu/model/machine.hpp"
#include "cuda/backend.hpp"
#include "matrix/support.hpp"
#include "tilemul/array.hpp"
#include "tilemul/info.hpp"

namespace tilemul {
namespace {

void check_chip(const Chip& chip) {
  if (!is_printable(chip.name)) {
    fail<ArgumentError>("the target's name is ", quote(chip.name), "; expected printable ASCII");
  }
  // Rates within these bounds keep every estimate finite.
  constexpr double kLeast = 1e-6;
  constexpr double kMost = 1e15;
  check_between("tile_bytes", chip.tile_bytes.value_or(1), 1, Index{1} << 62);
  check_between("clock_hz", chip.clock_hz, kLeast, kMost);
  check_between("float32_macs", chip.float32_macs, kLeast, kMost);
  check_between("half_macs", chip.half_macs, kLeast, kMost);
  check_between("exchange_bytes_per_cycle", chip.exchange_bytes_per_cycle, kLeast, kMost);
  check_between("bus_tiles", chip.bus_tiles, 1, kMaxTiles);
}

}  // namespace

std::string_view version() { return TILEMUL_VERSION; }

CudaInfo cuda_info() { return cuda::info(); }

Target Target::cuda(std::optional<int> device) {
  const Gpu& found = cuda::find_gpu(device);
  Target target = cpu(found.multiprocessors);
  target.gpu = found;
  return target;
}

Target Target::model(int tiles, const Chip& chip) {
  check_between("tiles", tiles, 1, kMaxTiles);
  check_chip(chip);
  Target target = cpu(tiles);
  target.chip = chip;
  return target;
}

Target Target::ipu_mk1() {
  return model(1216, {.name = "ipu-mk1",
                      .tile_bytes = 256 << 10,
                      .clock_hz = 1.6e9,
                      .float32_macs = 8,
                      .half_macs = 32});
}

Target Target::ipu_mk2() { return model(1472, {.name = "ipu-mk2", .tile_bytes = 624 << 10}); }

Array Array::uninitialized_on_cuda(DType dtype, const Dims& shape, int device) {
  check_float(dtype, "an array");
  check_real(dtype, "an array on a GPU");
  std::shared_ptr<void> owner = cuda::allocate(device, shape.product() * size_of(dtype));
  const View view = View(owner.get(), dtype, shape).on_cuda(device);
  return {std::move(owner), view};
}

void transfer(const ConstView& from, const View& to, const Context& context) {
  check_readable(from, "the source");
  check_shaped(to, from.shape, "the destination");
  if (to.dtype != from.dtype)
    fail<DTypeError>("the destination has dtype ", to.dtype, ", but the source ", from.dtype);
  if ((from.device == kHost) == (to.device == kHost)) {
    fail<ArgumentError>("the source is on ", place_name(from.device), ", and the destination on ",
                        place_name(to.device), "; exactly one must be on the host");
  }
  const Dims steps = row_major_strides(from.shape);
  if (from.shape.product() > 0 && !(has_strides(from, steps) && has_strides(to, steps))) {
    fail<ArgumentError>("the strides are ", from.strides, " and ", to.strides, "; both must be ",
                        steps);
  }
  const int device = std::max(from.device, to.device);
  cuda::transfer(device, to.data, from.data, from.shape.product() * size_of(from.dtype), context);
  synchronize(device, context);
}

void synchronize(int device, const Context& context) { cuda::synchronize(device, context); }

const Backend& backend_for(const Target& target, int device) {
  cpu::check_target(target);
  if (target.chip) check_chip(*target.chip);
  if (target.gpu && target.chip)
    fail<ArgumentError>("the target has both a GPU and a modelled chip");

  if (target.gpu) check_planned_device(target, device);
  return device == kHost ? cpu::backend() : cuda::backend();
}

void check_planned_device(const Target& target, int device) {
  if (target.gpu && device == kHost) {
    fail<ArgumentError>("the target is cuda, but the operands are on the host");
  }
  if (!target.gpu && device != kHost) {
    fail<ArgumentError>("the operands are on ", place_name(device),
                        ", but the plan runs on the CPU; make it with the target cuda");
  }
}

}  // namespace tilemul
