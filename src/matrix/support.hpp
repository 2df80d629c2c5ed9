#pragma once

// Small helpers for all code that handles arrays.

#include <ostream>
#include <string_view>

#include "matrix/matrix_ref.hpp"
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

/// The first matrix of a view.
template <class Void>
BasicMatrixRef<ByteOf<Void>> last_two_axes(const BasicView<Void>& view) {
  return {static_cast<ByteOf<Void>*>(view.data), view.dtype, view.strides[-2], view.strides[-1]};
}

/// Whether a view has these strides, ignoring axes of at most one element.
bool has_strides(const ConstView& view, const Dims& strides);

inline bool broadcasts_to(const Dims& shape, const Dims& full) {
  bool fits = shape.size() <= full.size();
  for (int back = 1; fits && back <= shape.size(); ++back)
    fits = shape[-back] == 1 || shape[-back] == full[-back];
  return fits;
}

/// "the host" or "cuda:0", for messages.
std::string place_name(int device);

void check_on_host(const ConstView& view, std::string_view argument);

/// Refuses int8.
void check_float(DType dtype, std::string_view argument);
/// Refuses complex types.
void check_real(DType dtype, std::string_view argument);
/// Refuses to drop imaginary parts.
void check_convertible(DType from, DType to);

/// Refuses a view whose shape and strides describe no array.
void check_view(const ConstView& view, std::string_view argument);
void check_flags(const Flags& flags, std::string_view argument);

}  // namespace tilemul
