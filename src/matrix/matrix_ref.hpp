#pragma once

#include <cstddef>

#include "tilemul/types.hpp"

namespace tilemul {

/// A strided matrix without its shape, which callers pass separately.
template <class Byte>
struct BasicMatrixRef {
  Byte* data;
  DType dtype;
  Index row_stride;
  Index col_stride;

  [[nodiscard]] constexpr BasicMatrixRef shifted(Index elements) const {
    return {data + elements * size_of(dtype), dtype, row_stride, col_stride};
  }
  [[nodiscard]] constexpr BasicMatrixRef at(Index row, Index col) const {
    return shifted(row * row_stride + col * col_stride);
  }
  [[nodiscard]] constexpr BasicMatrixRef transposed() const {
    return {data, dtype, col_stride, row_stride};
  }
  [[nodiscard]] constexpr BasicMatrixRef<const std::byte> as_const() const {
    return {data, dtype, row_stride, col_stride};
  }
};

/// std::byte, const if `Void` is.
template <class Void>
using ByteOf = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;

using MatrixRef = BasicMatrixRef<std::byte>;
using ConstMatrixRef = BasicMatrixRef<const std::byte>;

}  // namespace tilemul
