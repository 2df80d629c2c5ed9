#include "matrix/values.hpp"

#include <atomic>

#include "matrix/scalar.hpp"
#include "matrix/support.hpp"

namespace tilemul {
namespace {

template <class From, class To>
void copy_blocks(const From* from, const Dims& strides, Shape block, Range numbers, To* to) {
  const Index area = block.area();
  const bool is_row_major = strides[-3] == area && (block.rows == 1 || strides[-2] == block.cols) &&
                            (block.cols == 1 || strides[-1] == 1);
  if (is_row_major) {
    for (Index at = numbers.begin * area; at < numbers.end * area; ++at)
      to[at] = convert<To>(from[at]);
    return;
  }
  to += numbers.begin * area;
  for (Index number = numbers.begin; number < numbers.end; ++number) {
    for (Index i = 0; i < block.rows; ++i) {
      const From* row = from + number * strides[-3] + i * strides[-2];
      for (Index j = 0; j < block.cols; ++j) *to++ = convert<To>(row[j * strides[-1]]);
    }
  }
}

// Whether all absent elements and padding are zero. The values must be row-major.
bool is_fill_zero(const BlockMatrix& matrix) {
  const Pattern& pattern = matrix.pattern();
  const Masks masks = matrix.has_zero_fill() ? Masks{} : Masks::of(pattern);
  if (pattern.num_blocks() == 0 || (masks.empty() && !has_padding(pattern))) return true;
  const Dims batch = batch_of(matrix);
  const RowParts parts =
      masks.empty() ? RowParts::even(std::ssize(pattern.indptr()) - 1) : RowParts::of(pattern);
  std::atomic<bool> is_clear{true};
  for (Index item = 0; is_clear && item < batch.product(); ++item) {
    parts.for_each([&](Range rows) {
      visit_any_dtype(matrix.dtype(), [&]<class T>(T) {
        const T* values = item_values<T>(matrix, batch, item);
        bool found = false;
        for_each_fill(pattern, masks, rows, [&](Index at) { found |= !is_zero(values[at]); });
        if (found) is_clear = false;
      });
    });
  }
  return is_clear;
}

}  // namespace

Dims batch_and_groups(const BlockMatrix& matrix) {
  Dims shape = batch_of(matrix);
  if (matrix.pattern().groups()) shape.push_back(matrix.pattern().num_masks());
  return shape;
}

Dims broadcast_batch(const BlockMatrix& a, const BlockMatrix& b) {
  const Dims first = batch_of(a);
  const Dims second = batch_of(b);
  Dims both = first.size() > second.size() ? first : second;
  for (int back = 1; back <= std::min(first.size(), second.size()); ++back)
    both[-back] = first[-back] == 1 ? second[-back] : first[-back];
  if (!broadcasts_to(second, both))
    fail<ShapeError>("the values have batches ", first, " and ", second,
                     ", which do not broadcast");
  return both;
}

Index item_offset(const ConstView& values, const Dims& batch, Index item) {
  Index offset = 0;
  for (int back = 1; back <= values.rank() - 3; ++back) {
    if (values.shape[-3 - back] > 1) offset += item % batch[-back] * values.strides[-3 - back];
    item /= batch[-back];
  }
  return offset;
}

BlockMatrix new_matrix(const Pattern& pattern, const Array& values, bool is_transposed) {
  const BlockMatrix stored = BlockMatrix(pattern, values).assume_zero_fill();
  return is_transposed ? stored.transposed() : stored;
}

BlockMatrix compact_copy(const BlockMatrix& matrix, DType dtype) {
  check_on_host(matrix.values(), "the matrix");
  check_float(dtype, "an array");
  check_convertible(matrix.dtype(), dtype);
  const Pattern& pattern = matrix.pattern();
  const auto indptr = pattern.indptr();
  const Dims batch = batch_of(matrix);
  const Array values = visit_any_dtype(dtype, [&]<class To>(To) {
    return computed_values<To>(pattern, batch, [&](Range rows, Index item, To* to) {
      visit_any_dtype(matrix.dtype(), [&]<class From>(From) {
        copy_blocks(item_values<From>(matrix, batch, item), matrix.values().strides,
                    pattern.block(), {indptr[rows.begin], indptr[rows.end]}, to);
      });
      clear_fill(pattern, rows, to);
    });
  });
  return new_matrix(pattern, values, matrix.is_transposed());
}

BlockMatrix compact(const BlockMatrix& matrix, DType dtype) {
  const ConstView& values = matrix.values();
  check_on_host(values, "the matrix");
  const bool is_compact = values.dtype == dtype &&
                          has_strides(values, row_major_strides(values.shape)) &&
                          is_fill_zero(matrix);
  return is_compact ? matrix.assume_zero_fill() : compact_copy(matrix, dtype);
}

}  // namespace tilemul
