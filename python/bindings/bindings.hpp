#pragma once

// The private module under the Python package. Python passes options by their names, and arrays as
// CudaViews or as NumPy arrays of a float type. uint16 stands in for bfloat16.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "tilemul/tilemul.hpp"

// Shape and Window are pairs of integers in Python.
template <class Two>
struct nanobind::detail::type_caster<
    Two, std::enable_if_t<
             std::is_same_v<Two, tilemul::Shape> || std::is_same_v<Two, tilemul::Window>, int>> {
  using Pair = std::pair<tilemul::Index, tilemul::Index>;
  NB_TYPE_CASTER(Two, const_name("tuple[int, int]"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    Pair pair;
    const bool fits = try_cast(source, pair);
    value = {pair.first, pair.second};
    return fits;
  }
  static handle from_cpp(const Two& two, rv_policy policy, cleanup_list* cleanup) noexcept {
    const auto [first, second] = two;
    return make_caster<Pair>::from_cpp(Pair(first, second), policy, cleanup);
  }
};

namespace tilemul::python {

namespace nb = nanobind;

/// Memory on a GPU, and the stream for a call that writes to it. With the device kHost, it is also
/// the cheapest way to pass a tensor that is on the CPU.
struct CudaView {
  View view{nullptr, DType::float32, {}};
  Context context{};
  /// Empty if the caller keeps the memory alive.
  nb::ndarray<nb::ro> owner{};
  bool is_read_only = false;
};

using HostInput = nb::ndarray<nb::ro, nb::device::cpu>;
using HostOutput = nb::ndarray<nb::device::cpu>;
using HostFlags = nb::ndarray<const bool, nb::device::cpu>;
using Input = std::variant<CudaView, HostInput>;
using Output = std::variant<CudaView, HostOutput>;
using Axes = nb::typed<nb::tuple, Index, nb::ellipsis>;
/// The type stubs show this as Any.
using AnyArray = nb::any;
using Name = std::optional<std::string_view>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <class T>
using List = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// A matrix, and the array that it borrows its values from, if any.
struct Matrix {
  BlockMatrix matrix;
  Input borrowed{};
};

/// An epilogue, and the array that it borrows its bias from, if any.
struct HeldEpilogue {
  Epilogue epilogue;
  std::optional<Input> bias;
};

template <class Body>
auto without_gil(const Body& body) {
  const nb::gil_scoped_release released;
  return body();
}

inline std::optional<DType> to_dtype(Name name) {
  return name ? std::optional(parse_dtype(*name)) : std::nullopt;
}

template <class T>
std::vector<T> to_vector(const List<T>& list) {
  return {list.data(), list.data() + list.size()};
}

/// A read-only NumPy view of `values`. Returned from a property, it keeps `self` alive.
template <class Values>
auto borrowed_list(const Values& values) {
  using T = const typename Values::value_type;
  return nb::ndarray<nb::numpy, T, nb::ndim<1>>(values.data(), {values.size()});
}

template <class T>
auto owned_list(std::vector<T> values) {
  auto held = std::make_unique<std::vector<T>>(std::move(values));
  const nb::capsule owner(
      held.get(), [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
  std::vector<T>* released = held.release();
  return nb::ndarray<nb::numpy, T, nb::ndim<1>>(released->data(), {released->size()}, owner);
}

ConstView view_of(const Input& array);
View view_of(const Output& array);
Flags flags_of(const HostFlags& array);
const Context& context_of(const Output& out);

template <class Array>
auto optional_view(const std::optional<Array>& array) {
  return array ? std::optional(view_of(*array)) : std::nullopt;
}

/// DLPack's types, in the order of DType.
inline constexpr std::array kDlpackTypes{
    nb::dtype<double>(), nb::dtype<float>(),
    nb::dlpack::dtype{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float), 16, 1},
    nb::dlpack::dtype{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat), 16, 1}};

template <class Array>
void copy_axes(const Array& array, Dims& shape, Dims& strides) {
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    shape.push_back(static_cast<Index>(array.shape(axis)));
    strides.push_back(array.stride(axis));
  }
}

Dims to_dims(const nb::tuple& shape);
Axes to_tuple(const Dims& dims);

nb::capsule to_capsule(std::shared_ptr<const void> owner);
/// A writable NumPy array on row-major memory that `owner` keeps alive.
AnyArray to_numpy(const ConstView& view, std::shared_ptr<const void> owner);
inline AnyArray to_numpy(const Array& array) { return to_numpy(array.view(), array.owner()); }
/// Like to_numpy, for memory on a GPU. The result supports only DLPack.
AnyArray to_dlpack(const ConstView& view, std::shared_ptr<const void> owner);

/// Tasks and reductions become rows of integers, in the order of their members.
nb::tuple flat_schedule(const Schedule& schedule);
/// A report under the keys of `Report.to_dict`. The details' keys are still dotted, not nested.
nb::dict flat_report(const Report& report);

void bind_algebra(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_cuda(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_grouped(nb::module_& module);
void bind_matrices(nb::module_& module);
void bind_options(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_quantized(nb::module_& module);
void bind_small_calls(nb::module_& module);

}  // namespace tilemul::python
