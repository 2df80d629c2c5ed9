#pragma once

// A matrix's values as arithmetic wants them. *Compact* values are row-major, and zero in the
// *fill*: the absent elements and the padding.

#include "matrix/grid.hpp"
#include "matrix/masks.hpp"
#include "matrix/row_parts.hpp"
#include "tilemul/block_matrix.hpp"

namespace tilemul {

/// The smallest type that can hold the values of both.
constexpr DType promoted(DType a, DType b) {
  if (a == b) return a;
  const bool is_double = real_type(a) == DType::float64 || real_type(b) == DType::float64;
  if (is_complex(a) || is_complex(b)) return is_double ? DType::complex128 : DType::complex64;
  return is_double ? DType::float64 : DType::float32;
}

inline Dims batch_of(const BlockMatrix& matrix) { return matrix.values().shape.without_last(3); }
Dims batch_and_groups(const BlockMatrix& matrix);
Dims broadcast_batch(const BlockMatrix& a, const BlockMatrix& b);

/// The offset, in elements, of matrix number `item` when `values` are broadcast to `batch`.
Index item_offset(const ConstView& values, const Dims& batch, Index item);

template <class T>
const T* item_values(const BlockMatrix& matrix, const Dims& batch, Index item) {
  return static_cast<const T*>(matrix.values().data) + item_offset(matrix.values(), batch, item);
}

/// Wraps newly computed values, which must be compact, as a matrix.
BlockMatrix new_matrix(const Pattern& pattern, const Array& values, bool is_transposed = false);

BlockMatrix compact_copy(const BlockMatrix& matrix, DType dtype);
/// Like compact_copy(), but makes no copy if the matrix is already compact and of that type.
BlockMatrix compact(const BlockMatrix& matrix, DType dtype);

inline bool has_padding(const Pattern& pattern) {
  return pattern.shape().rows % pattern.block().rows != 0 ||
         pattern.shape().cols % pattern.block().cols != 0;
}

/// Calls body(offset in row-major values) for each element of the block rows `rows` that is
/// padding, or that `masks` leaves out.
template <class Body>
void for_each_fill(const Pattern& pattern, const Masks& masks, Range rows, const Body& body) {
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  const Shape shape = pattern.shape();
  const Shape block = pattern.block();
  const Index area = block.area();
  for (Index number = indptr[rows.begin]; !masks.empty() && number < indptr[rows.end]; ++number)
    for_each_absent(masks[number], area, [&](Index element) { body(number * area + element); });
  if (!has_padding(pattern)) return;
  const Index grid_rows = pattern.grid().rows;
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Index height = std::min(block.rows, shape.rows - row % grid_rows * block.rows);
    const Index first =
        height < block.rows ? indptr[row] : std::max(indptr[row], indptr[row + 1] - 1);
    for (Index number = first; number < indptr[row + 1]; ++number) {
      const Index width = std::min(block.cols, shape.cols - indices[number] * block.cols);
      for (Index i = 0; i < block.rows; ++i) {
        for (Index j = i < height ? width : 0; j < block.cols; ++j)
          body(number * area + i * block.cols + j);
      }
    }
  }
}

template <class T>
void clear_fill(const Pattern& pattern, Range rows, T* values) {
  for_each_fill(pattern, Masks::of(pattern), rows, [&](Index place) { values[place] = T{}; });
}

/// Allocates values for a pattern, and has several threads call fill(block rows, item, the item's
/// values) to compute them.
template <class T, class Fill>
Array computed_values(const Pattern& pattern, const Dims& batch, const Fill& fill) {
  Array values = Array::uninitialized(kDTypeOf<T>, values_shape(batch, pattern));
  const Index each = pattern.num_blocks() * pattern.block().area();
  if (each == 0) return values;
  const RowParts parts = RowParts::of(pattern);
  for (Index item = 0; item < batch.product(); ++item)
    parts.for_each([&](Range rows) { fill(rows, item, values.data<T>() + item * each); });
  return values;
}

}  // namespace tilemul
