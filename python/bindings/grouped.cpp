#include "tilemul/grouped.hpp"

#include "bindings.hpp"

namespace tilemul::python {
namespace {

// Integers on a GPU, which the caller keeps alive: address, count, stride, is_64_bit and device.
using CudaEnds = std::tuple<std::uintptr_t, Index, Index, bool, int>;
// An array on the host, or a DLPack capsule from any device.
using EndsArray = nb::ndarray<nb::ro>;
using Ends = std::variant<CudaEnds, EndsArray>;
using Weights = std::variant<Matrix, QuantizedMatrix, CudaView, HostInput>;

GroupEnds ends_of(const Ends& given) {
  GroupEnds ends{std::span<const Index>{}};
  if (const auto* on_gpu = std::get_if<CudaEnds>(&given)) {
    std::uintptr_t address = 0;
    std::tie(address, ends.count, ends.stride, ends.is_64_bit, ends.device) = *on_gpu;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has addresses as integers
    ends.data = reinterpret_cast<const void*>(address);
    return ends;
  }
  const auto& array = std::get<EndsArray>(given);
  ends.is_64_bit = array.dtype() == nb::dtype<std::int64_t>();
  if (!ends.is_64_bit && array.dtype() != nb::dtype<std::int32_t>())
    throw DTypeError("ends is on a GPU, where it must have dtype int32 or int64");
  if (array.ndim() != 1) throw ShapeError("ends must have one axis, with an end for each expert");
  ends.data = array.data();
  ends.count = static_cast<Index>(array.shape(0));
  ends.stride = array.stride(0);
  if (array.device_type() != nb::device::cpu::value) ends.device = array.device_id();
  return ends;
}

Experts experts_of(const Weights& given) {
  if (const auto* sparse = std::get_if<Matrix>(&given)) return sparse->matrix;
  if (const auto* quantized = std::get_if<QuantizedMatrix>(&given)) return *quantized;
  if (const auto* on_gpu = std::get_if<CudaView>(&given)) return ConstView(on_gpu->view);
  return view_of(Input(std::get<HostInput>(given)));
}

}  // namespace

void bind_grouped(nb::module_& module) {
  module.def("grouped_matmul_shape", [](const nb::tuple& x, const Weights& w) {
    return to_tuple(grouped_matmul_shape(to_dims(x), experts_of(w)));
  });
  module.def(
      "grouped_matmul",
      [](const Input& x, const Weights& w, const Ends& ends, const std::optional<Input>& bias,
         const Output& out) {
        const Experts experts = experts_of(w);
        without_gil([&] {
          grouped_matmul(view_of(x), experts, ends_of(ends), view_of(out), optional_view(bias),
                         Target::cpu(), context_of(out));
        });
      },
      nb::arg("x"), nb::arg("w"), nb::arg("ends"), nb::arg("bias").none(), nb::arg("out"));
  module.def(
      "grouped_matmul_grad",
      [](const Input& x, const Input& dy, const Ends& ends, const std::optional<Pattern>& pattern,
         const Output& out) {
        grouped_matmul_grad(view_of(x), view_of(dy), ends_of(ends), view_of(out), pattern,
                            Target::cpu(), context_of(out));
      },
      nb::arg("x"), nb::arg("dy"), nb::arg("ends"), nb::arg("pattern").none(), nb::arg("out"),
      WithoutGil());
}

}  // namespace tilemul::python
