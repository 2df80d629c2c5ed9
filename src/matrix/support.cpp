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

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 40;
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  std::string quoted = "'";
  for (const unsigned char byte : text.substr(0, kLongest)) {
    if (byte >= ' ' && byte <= '~') {
      quoted += static_cast<char>(byte);
    } else {
      quoted += {'\\', 'x', kHexDigits[byte / 16], kHexDigits[byte % 16]};
    }
  }
  return quoted + (text.size() > kLongest ? "...'" : "'");
}

std::string lowered(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

void check_view(const ConstView& view, std::string_view argument) {
  if (view.shape.size() != view.strides.size()) {
    fail<ShapeError>(argument, " has shape ", view.shape, " but strides ", view.strides);
  }
  if (view.shape.product() > 0 && view.data == nullptr) {
    fail<ArgumentError>(argument, " has shape ", view.shape, " but a null pointer");
  }
}

}  // namespace tilemul
