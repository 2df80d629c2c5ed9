#include "backend/buffers.hpp"

#include <cstdint>

#include "matrix/overlap.hpp"
#include "matrix/support.hpp"

namespace tilemul {

void check_readable(const ConstView& view, std::string_view argument, Numbers numbers) {
  check_view(view, argument);
  if (numbers == Numbers::real) check_real(view.dtype, argument);
  const Index bytes = size_of(real_type(view.dtype));
  if ((reinterpret_cast<std::uintptr_t>(view.data) & (bytes - 1)) != 0)
    fail<ArgumentError>(argument, " is not aligned to its ", bytes, "-byte elements");
}

void check_shaped(const ConstView& view, const Dims& shape, std::string_view argument,
                  Numbers numbers) {
  check_readable(view, argument, numbers);
  if (view.shape != shape) {
    fail<ShapeError>(argument, " has shape ", view.shape, "; expected ", shape);
  }
}

void check_writable(const View& view, const Dims& shape, std::string_view argument,
                    Numbers numbers) {
  check_shaped(view, shape, argument, numbers);
  if (overlaps_itself(view)) {
    fail<ArgumentError>(argument, " overlaps itself: shape ", view.shape, " with strides ",
                        view.strides);
  }
}

void check_same_device(const View& out, std::string_view out_name, const ConstView& other,
                       std::string_view other_name) {
  if (other.device != out.device) {
    fail<ArgumentError>(other_name, " is on ", place_name(other.device), ", but ", out_name, " on ",
                        place_name(out.device), "; operands must be on one device");
  }
}

void check_apart(const View& out, std::string_view out_name, const ConstView& other,
                 std::string_view other_name) {
  check_same_device(out, out_name, other, other_name);
  if (overlaps(other, out)) {
    fail<ArgumentError>(out_name, " overlaps ", other_name, "; use separate memory");
  }
}

}  // namespace tilemul
