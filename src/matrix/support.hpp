#pragma once

// Small helpers for all code that handles arrays.

#include <iterator>
#include <ostream>
#include <string_view>

#include "support/messages.hpp"
#include "support/numbers.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

std::ostream& operator<<(std::ostream& stream, Shape shape);
std::ostream& operator<<(std::ostream& stream, const Dims& dims);
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// The offset of element number `index`, counted in row-major order, of a strided array.
inline Index strided_offset(Index index, const Dims& shape, const Dims& strides) {
  Index offset = 0;
  for (int axis = shape.size() - 1; axis >= 0 && index != 0; --axis) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return offset;
}

/// "the host" or "cuda:0", for messages.
std::string place_name(int device);

void check_on_host(const ConstView& view, std::string_view argument);

/// Refuses a view whose shape and strides describe no array.
void check_view(const ConstView& view, std::string_view argument);

}  // namespace tilemul
