#include "bindings.hpp"

namespace tilemul::python {
namespace {

constexpr nb::dlpack::dtype kBFloat16 = kDlpackTypes[3];
constexpr auto kComplex = static_cast<std::uint8_t>(nb::dlpack::dtype_code::Complex);
// The NumPy types, in the order of DType. The entry for int8 is empty, so that no array matches it.
constexpr std::array<nb::dlpack::dtype, 7> kCrossingTypes{{kDlpackTypes[0],
                                                           kDlpackTypes[1],
                                                           kDlpackTypes[2],
                                                           nb::dtype<std::uint16_t>(),
                                                           {},
                                                           {kComplex, 128, 1},
                                                           {kComplex, 64, 1}}};

template <class ViewType, class Array>
ViewType make_view(const std::variant<CudaView, Array>& either) {
  if (const auto* on_gpu = std::get_if<CudaView>(&either)) return on_gpu->view;
  const auto& array = std::get<Array>(either);
  const auto* found = std::find(kCrossingTypes.begin(), kCrossingTypes.end(), array.dtype());
  if (found == kCrossingTypes.end()) throw DTypeError("the array is not of a floating-point type");
  ViewType view(array.data(), static_cast<DType>(found - kCrossingTypes.begin()), {}, {});
  copy_axes(array, view.shape, view.strides);
  return view;
}

template <class... Access>
std::optional<std::pair<AnyArray, bool>> reexport(nb::handle source) {
  using Imported = nb::ndarray<nb::device::cpu, Access...>;
  auto array = std::make_unique<Imported>();
  if (!nb::try_cast(source, *array, false)) return std::nullopt;
  const nb::capsule owner(array.get(),
                          [](void* held) noexcept { delete static_cast<Imported*>(held); });
  const Imported& held = *array.release();
  const bool is_bfloat16 = held.dtype() == kBFloat16;
  const std::vector<std::size_t> shape(held.shape_ptr(), held.shape_ptr() + held.ndim());
  nb::ndarray<nb::numpy, Access...> exported(
      held.data(), held.ndim(), shape.data(), owner, held.stride_ptr(),
      is_bfloat16 ? nb::dtype<std::uint16_t>() : held.dtype());
  return std::pair(nb::borrow<AnyArray>(exported.cast()), is_bfloat16);
}

}  // namespace

ConstView view_of(const Input& array) { return make_view<ConstView>(array); }
View view_of(const Output& array) { return make_view<View>(array); }

Flags flags_of(const HostFlags& array) {
  Flags flags{reinterpret_cast<const std::uint8_t*>(array.data()), {}, {}};
  copy_axes(array, flags.shape, flags.strides);
  return flags;
}

const Context& context_of(const Output& out) {
  static const Context on_host;
  const auto* on_gpu = std::get_if<CudaView>(&out);
  return on_gpu == nullptr ? on_host : on_gpu->context;
}

Dims to_dims(const nb::tuple& shape) {
  Dims dims;
  for (const nb::handle extent : shape) dims.push_back(nb::cast<Index>(extent));
  return dims;
}

// Builds the tuple directly, since going through a list would slow every small call.
Axes to_tuple(const Dims& dims) {
  auto extents = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  if (!extents.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < dims.size(); ++axis)
    PyTuple_SetItem(extents.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  return extents;
}

nb::capsule to_capsule(std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  return {new Owner(std::move(owner)),
          [](void* held) noexcept { delete static_cast<Owner*>(held); }};
}

AnyArray to_numpy(const ConstView& view, std::shared_ptr<const void> owner) {
  const nb::capsule capsule = to_capsule(std::move(owner));
  const std::vector<std::size_t> shape(view.shape.begin(), view.shape.end());
  // The memory is new and belongs to Python alone, so it may be writable.
  void* data = const_cast<void*>(view.data);  // NOLINT(*-const-cast)
  nb::ndarray<nb::numpy> array(data, shape.size(), shape.data(), capsule, nullptr,
                               kCrossingTypes.at(static_cast<std::size_t>(view.dtype)));
  return nb::borrow<AnyArray>(array.cast());
}

void bind_arrays(nb::module_& module) {
  // NumPy's own from_dlpack refuses bfloat16.
  module.def("from_dlpack", [](nb::handle source) {
    auto writable = reexport<>(source);
    return writable ? writable : reexport<nb::ro>(source);
  });
}

}  // namespace tilemul::python
