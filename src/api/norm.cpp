#include "tilemul/norm.hpp"

#include "backend/buffers.hpp"
#include "cpu/model/machine.hpp"
#include "cpu/runtime/team.hpp"
#include "matrix/support.hpp"

namespace tilemul {

void normalize(const ConstView& x, const ConstView& weight, const View& out,
               const NormOptions& options, const Target& target, const Context& context) {
  if (x.rank() == 0) fail<ShapeError>("x has no axis to normalise");
  if (!(options.epsilon >= 0))
    fail<ArgumentError>("epsilon is ", options.epsilon, "; it must be at least 0");
  const Index length = x.shape[-1];
  const std::optional<Residual>& residual = options.residual;
  const auto check = [&](const ConstView& view, const Dims& shape, std::string_view name) {
    check_shaped(view, shape, name);
    if (view.device != kHost) fail<DeviceError>(name, " is on a GPU, and norms run on the CPU");
    if (view.dtype != DType::float32)
      fail<DTypeError>(name, " has dtype ", view.dtype, "; expected float32");
    if (!has_strides(view, row_major_strides(shape)))
      fail<ArgumentError>(name, " has the strides ", view.strides, ", and is not row-major");
  };
  const auto input = [&](const ConstView& view, const Dims& shape, std::string_view name) {
    check(view, shape, name);
    check_apart(out, "out", view, name);
    if (residual) check_apart(residual->sum, "sum", view, name);
    return static_cast<const std::byte*>(view.data);
  };
  check(out, x.shape, "out");
  if (residual) {
    check(residual->sum, x.shape, "sum");
    check_apart(out, "out", residual->sum, "sum");
  }
  const cpu::NormArgs all{.x = input(x, x.shape, "x"),
                          .addend = residual ? input(residual->addend, x.shape, "addend") : nullptr,
                          .weight = input(weight, {length}, "weight"),
                          .bias = options.bias ? input(*options.bias, {length}, "bias") : nullptr,
                          .sum = residual ? static_cast<std::byte*>(residual->sum.data) : nullptr,
                          .out = static_cast<std::byte*>(out.data),
                          .length = length,
                          .epsilon = options.epsilon,
                          .centres = options.centres};
  if (x.shape.product() == 0) return;

  const Target host = cpu::host_of(target);
  const auto kernel = cpu::primitives_for(host.isa, DType::float32).normalize_row;
  constexpr double kCyclesPerElement = 0.75;
  const cpu::Team team(kCyclesPerElement * real(x.shape.product()), host, context);
  team.split(x.shape.product() / length, [&](int /*worker*/, Index begin, Index end) {
    for (Index row = begin; row < end; ++row) kernel(all, row);
  });
}

}  // namespace tilemul
