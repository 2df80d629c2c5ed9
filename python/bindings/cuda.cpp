#include <nanobind/stl/function.h>

#include "bindings.hpp"

namespace tilemul::python {
namespace {

// NOLINTNEXTLINE(performance-no-int-to-ptr): Python has addresses and streams as integers
void* to_pointer(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

Context on_stream(std::uintptr_t stream) { return {.stream = to_pointer(stream)}; }

// A Python callback that allocates a number of bytes, and returns the array and its address.
using Allocate = std::function<std::pair<nb::object, std::uintptr_t>(std::size_t)>;

Allocator to_allocator(Allocate allocate) {
  return [allocate = std::move(allocate)](std::size_t bytes) -> std::shared_ptr<void> {
    const nb::gil_scoped_acquire acquired;
    auto [array, address] = allocate(bytes);
    return {to_pointer(address), [owner = array.release()](void* /*memory*/) {
              const nb::gil_scoped_acquire again;
              owner.dec_ref();
            }};
  };
}

std::optional<CudaView> from_capsule(nb::handle capsule, std::uintptr_t stream) {
  nb::ndarray<> writable;
  const bool is_read_only = !nb::try_cast(capsule, writable, false);
  const auto array =
      is_read_only ? nb::cast<nb::ndarray<nb::ro>>(capsule) : nb::ndarray<nb::ro>(writable);
  const auto* found = std::find(kDlpackTypes.begin(), kDlpackTypes.end(), array.dtype());
  if (found == kDlpackTypes.end()) return std::nullopt;
  // The cast is safe, since only the caller's `out` is ever written to.
  void* data = const_cast<void*>(array.data());  // NOLINT(*-const-cast)
  View view(data, static_cast<DType>(found - kDlpackTypes.begin()), {}, {});
  copy_axes(array, view.shape, view.strides);
  return CudaView{view.on_cuda(array.device_id()), on_stream(stream), array, is_read_only};
}

}  // namespace

AnyArray to_dlpack(const ConstView& view, std::shared_ptr<const void> owner) {
  const std::vector<std::size_t> shape(view.shape.begin(), view.shape.end());
  void* data = const_cast<void*>(view.data);  // NOLINT(*-const-cast): it is now Python's alone
  nb::ndarray<nb::array_api> array(data, shape.size(), shape.data(), to_capsule(std::move(owner)),
                                   nullptr, kDlpackTypes.at(static_cast<std::size_t>(view.dtype)),
                                   nb::device::cuda::value, view.device);
  return nb::borrow<AnyArray>(array.cast());
}

void bind_cuda(nb::module_& module) {
  nb::class_<CudaView>(module, "CudaView")
      .def("__init__",
           [](CudaView* self, std::uintptr_t address, std::string_view dtype,
              const nb::tuple& shape, const nb::tuple& strides, int device, std::uintptr_t stream) {
             const View view(to_pointer(address), parse_dtype(dtype), to_dims(shape),
                             to_dims(strides));
             new (self) CudaView{view.on_cuda(device), on_stream(stream)};
           })
      .def("allocate_with",
           [](CudaView& self, Allocate allocate) {
             self.context.allocator = to_allocator(std::move(allocate));
           })
      .def_static("from_capsule", &from_capsule)
      .def_ro("is_read_only", &CudaView::is_read_only)
      .def_prop_ro(
          "address",
          [](const CudaView& self) { return reinterpret_cast<std::uintptr_t>(self.view.data); })
      .def_prop_ro("dtype", [](const CudaView& self) { return name(self.view.dtype); })
      .def_prop_ro("shape", [](const CudaView& self) { return to_tuple(self.view.shape); })
      .def_prop_ro("strides", [](const CudaView& self) { return to_tuple(self.view.strides); });
  module.def("cuda_empty", [](const nb::tuple& shape, std::string_view dtype, int device) {
    const Array array = Array::uninitialized_on_cuda(parse_dtype(dtype), to_dims(shape), device);
    return to_dlpack(array.view(), array.owner());
  });
  module.def(
      "transfer",
      [](const Input& from, const Output& to, std::uintptr_t stream) {
        transfer(view_of(from), view_of(to), on_stream(stream));
      },
      WithoutGil());
  module.def(
      "synchronize",
      [](int device, std::uintptr_t stream) { synchronize(device, on_stream(stream)); },
      WithoutGil());
  module.def("cuda_info", [] {
    const CudaInfo found = cuda_info();
    std::vector<std::tuple<int, std::string, int, int>> devices;
    devices.reserve(found.devices.size());
    for (const Gpu& gpu : found.devices)
      devices.emplace_back(gpu.device, gpu.name, gpu.capability, gpu.multiprocessors);
    return std::tuple(found.build, devices, found.missing);
  });
}

}  // namespace tilemul::python
