// Fast paths that run a plain product in one call from Python, whose checks would otherwise take
// longer than a small product. Each returns None for anything unusual, and the general path then
// runs the product or raises the error.

#include "bindings.hpp"

namespace tilemul::python {
namespace {

// Reads a NumPy array through the buffer protocol, which takes a fraction of DLPack's time.
class Buffer {
 public:
  explicit Buffer(nb::handle array)
      : is_held_(PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_RECORDS_RO) == 0) {
    if (!is_held_) PyErr_Clear();
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (is_held_) PyBuffer_Release(&buffer_);
  }

  // NumPy prefixes the format of an unaligned or byte-swapped array, so it matches none here.
  [[nodiscard]] std::optional<View> view() const {
    // In the order of DType. bfloat16 and int8 have no format here.
    constexpr std::array<std::string_view, 7> kFormats{"d", "f", "e", "", "", "Zd", "Zf"};
    if (!is_held_ || buffer_.ndim > kMaxRank) return std::nullopt;
    const auto* format = std::ranges::find(kFormats, std::string_view(buffer_.format));
    if (format == kFormats.end()) return std::nullopt;
    View view(buffer_.buf, static_cast<DType>(format - kFormats.begin()), {}, {});
    for (int axis = 0; axis < buffer_.ndim; ++axis) {
      if (buffer_.strides[axis] % buffer_.itemsize != 0) return std::nullopt;
      view.shape.push_back(buffer_.shape[axis]);
      view.strides.push_back(buffer_.strides[axis] / buffer_.itemsize);
    }
    return view;
  }

 private:
  Py_buffer buffer_{};
  bool is_held_;
};

// Makes an array with `empty`, and has `run` fill it. Returns None for a large result, which must
// start on a cache line, since `empty` does not promise that.
template <class Run>
nb::object into_new_array(const Dims& shape, DType dtype, nb::handle empty, const Run& run) {
  constexpr Index kLargeBytes = Index{1} << 17;
  const Index count = shape.product();
  if (count == 0 || count >= kLargeBytes / size_of(dtype) || dtype == DType::bfloat16)
    return nb::none();
  const char* code =
      std::array{"d", "f", "e", "", "", "D", "F"}.at(static_cast<std::size_t>(dtype));
  nb::object result =
      empty(shape.size() == 1 ? nb::object(nb::int_(shape[0])) : to_tuple(shape), code);
  const Buffer filled(result);
  const View out = filled.view().value();
  without_gil([&] { run(out); });
  return result;
}

nb::object run_bound(const BoundProduct& product, nb::handle array, nb::handle empty,
                     Name activation) {
  const Problem& problem = product.plan().problem();
  const Buffer held(array);
  const std::optional<View> dense = held.view();
  const DType expected = problem.dtype == DType::int8 ? DType::float32 : problem.dtype;
  if (product.plan().target().gpu || !dense || dense->dtype != expected) return nb::none();
  const Epilogue epilogue{.activation = parse_activation(activation.value_or("none"))};
  return into_new_array(product.result_shape(dense->shape), problem.out_dtype.value_or(expected),
                        empty, [&](const View& out) { product.run(*dense, out, epilogue); });
}

Dims shape_of(const BlockMatrix& sparse, const View& dense, bool sparse_first) {
  return sparse_first ? matmul_shape(sparse, dense.shape) : matmul_shape(dense.shape, sparse);
}

void multiply(const BlockMatrix& sparse, const View& dense, bool sparse_first, const View& out,
              const Epilogue& epilogue = {}) {
  sparse_first ? matmul(sparse, dense, out, epilogue) : matmul(dense, sparse, out, epilogue);
}

nb::object multiply_arrays(const Pattern& pattern, nb::handle values, bool transposed,
                           bool zero_fill, nb::handle array, bool sparse_first, nb::handle empty) {
  const Buffer held_values(values);
  const Buffer held(array);
  const std::optional<View> stored = held_values.view();
  const std::optional<View> dense = held.view();
  if (!stored || !dense || stored->dtype != dense->dtype) return nb::none();
  BlockMatrix sparse(pattern, *stored);
  if (zero_fill) sparse = sparse.assume_zero_fill();
  if (transposed) sparse = sparse.transposed();
  return into_new_array(shape_of(sparse, *dense, sparse_first), dense->dtype, empty,
                        [&](const View& out) { multiply(sparse, *dense, sparse_first, out); });
}

/// Reads PyTorch's tensors through their attributes, since libtorch is never linked.
class Tensors {
 public:
  /// `floats` has PyTorch's types in the order of DType.
  Tensors(nb::tuple floats, nb::object strided)
      : floats_(std::move(floats)), strided_(std::move(strided)) {}

  [[nodiscard]] nb::object matmul(const Pattern& pattern, nb::handle dense, nb::handle values,
                                  std::optional<nb::handle> bias, bool transposed,
                                  bool sparse_first) const {
    const std::optional<View> operand = view(dense);
    const std::optional<View> stored = view(values);
    const Epilogue epilogue{.bias = bias ? view(*bias) : std::nullopt};
    if (!operand || !stored || operand->dtype != stored->dtype || (bias && !epilogue.bias))
      return nb::none();
    BlockMatrix sparse(pattern, *stored);
    if (transposed) sparse = sparse.transposed();
    const Dims shape = shape_of(sparse, *operand, sparse_first);
    // PyTorch parses separate sizes faster than a tuple of them.
    nb::object result = shape.size() == 2 ? dense.attr(new_empty_)(shape[0], shape[1])
                                          : dense.attr(new_empty_)(to_tuple(shape));
    const View out(address_of(result), operand->dtype, shape);
    without_gil([&] { multiply(sparse, *operand, sparse_first, out, epilogue); });
    return result;
  }

 private:
  static nb::object interned(const char* name) {
    return nb::steal(PyUnicode_InternFromString(name));
  }

  [[nodiscard]] void* address_of(nb::handle tensor) const {
    return PyLong_AsVoidPtr(tensor.attr(data_ptr_)().ptr());
  }

  // Returns a view only for an ordinary, aligned float tensor on the CPU that fits in its storage.
  [[nodiscard]] std::optional<View> view(nb::handle tensor) const {
    const auto has = [&](const nb::object& name, nb::handle value) {
      return nb::getattr(tensor, name).is(value);
    };
    if (!has(is_cpu_, Py_True) || !has(layout_, strided_) || has(is_nested_, Py_True) ||
        tensor.attr(is_neg_)().is(nb::handle(Py_True))) {
      return std::nullopt;
    }
    const nb::object type = nb::getattr(tensor, dtype_);
    std::size_t number = 0;
    while (number < floats_.size() && !type.is(floats_[number])) ++number;
    if (number == floats_.size()) return std::nullopt;
    const View found(address_of(tensor), static_cast<DType>(number),
                     to_dims(nb::borrow<nb::tuple>(nb::getattr(tensor, shape_))),
                     to_dims(nb::borrow<nb::tuple>(tensor.attr(stride_)())));
    Index end = nb::cast<Index>(tensor.attr(storage_offset_)()) + 1;
    for (int axis = 0; axis < found.rank(); ++axis)
      end += (found.shape[axis] - 1) * found.strides[axis];
    const Index unit = size_of(found.dtype);
    const bool is_whole = end * unit <= nb::cast<Index>(tensor.attr(storage_)().attr(nbytes_)());
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(found.data) % unit == 0;
    return is_whole && is_aligned ? std::optional(found) : std::nullopt;
  }

  nb::tuple floats_;
  nb::object strided_;
  nb::object data_ptr_ = interned("data_ptr");
  nb::object dtype_ = interned("dtype");
  nb::object is_cpu_ = interned("is_cpu");
  nb::object is_neg_ = interned("is_neg");
  nb::object is_nested_ = interned("is_nested");
  nb::object layout_ = interned("layout");
  nb::object nbytes_ = interned("nbytes");
  nb::object new_empty_ = interned("new_empty");
  nb::object shape_ = interned("shape");
  nb::object storage_ = interned("untyped_storage");
  nb::object storage_offset_ = interned("storage_offset");
  nb::object stride_ = interned("stride");
};

}  // namespace

void bind_small_calls(nb::module_& module) {
  module.def("run_bound", run_bound);
  module.def("multiply_arrays", multiply_arrays);
  nb::class_<Tensors>(module, "Tensors")
      .def(nb::init<nb::tuple, nb::object>())
      .def("matmul", &Tensors::matmul);
}

}  // namespace tilemul::python
