#include "matrix/support.hpp"

namespace tilemul {

std::ostream& operator<<(std::ostream& stream, Shape shape) {
  return stream << shape.rows << "x" << shape.cols;
}

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  stream << "[";
  for (int axis = 0; axis < dims.size(); ++axis) stream << (axis == 0 ? "" : ", ") << dims[axis];
  return stream << "]";
}

std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << name(dtype); }

bool has_strides(const ConstView& view, const Dims& strides) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != strides[axis]) return false;
  }
  return true;
}

std::string place_name(int device) {
  return device == kHost ? "the host" : concat("cuda:", device);
}

void check_on_host(const ConstView& view, std::string_view argument) {
  if (view.device != kHost) {
    fail<ArgumentError>(argument, " is on ", place_name(view.device), "; copy it to the host");
  }
}

void check_float(DType dtype, std::string_view argument) {
  if (dtype == DType::int8) {
    fail<DTypeError>(argument, " cannot have dtype int8, which only a quantised matrix has");
  }
}

void check_real(DType dtype, std::string_view argument) {
  if (is_complex(dtype)) fail<DTypeError>(argument, " has dtype ", dtype, "; here it must be real");
}

void check_convertible(DType from, DType to) {
  if (is_complex(from) && !is_complex(to)) {
    fail<DTypeError>("the values are complex, and ", to,
                     " would drop their imaginary parts; use complex128 or complex64");
  }
}

void check_view(const ConstView& view, std::string_view argument) {
  check_float(view.dtype, argument);
  if (view.shape.size() != view.strides.size()) {
    fail<ShapeError>(argument, " has shape ", view.shape, " but strides ", view.strides);
  }
  if (view.shape.product() > 0 && view.data == nullptr) {
    fail<ArgumentError>(argument, " has shape ", view.shape, " but a null pointer");
  }
}

void check_flags(const Flags& flags, std::string_view argument) {
  check_view({static_cast<const void*>(flags.data), DType::float32, flags.shape, flags.strides},
             argument);
}

}  // namespace tilemul
