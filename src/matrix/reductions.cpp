// Dense vectors from a matrix: the sums of its rows, and its diagonals.

#include "matrix/scalar.hpp"
#include "matrix/support.hpp"
#include "matrix/values.hpp"
#include "tilemul/algebra.hpp"

namespace tilemul {
namespace {

template <class T, class Sum>
void add_along_rows(const Pattern& pattern, Range rows, const T* values, Sum* sums) {
  const auto indptr = pattern.indptr();
  const Shape block = pattern.block();
  const Index all_rows = pattern.shape().rows;
  const Index grid_rows = pattern.grid().rows;
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Index group = row < grid_rows ? 0 : row / grid_rows;
    const Index top = (row - group * grid_rows) * block.rows;
    for (Index i = 0; i < std::min(block.rows, all_rows - top); ++i) {
      Sum sum{};
      for (Index number = indptr[row]; number < indptr[row + 1]; ++number) {
        const T* line = values + number * block.area() + i * block.cols;
        // Each block is summed apart from the running sum, so that the CPU can overlap the blocks'
        // additions.
        Sum part = convert<Sum>(line[0]);
        for (Index j = 1; j < block.cols; ++j) part += convert<Sum>(line[j]);
        sum += part;
      }
      sums[group * all_rows + top + i] = sum;
    }
  }
}

template <class T, class Sum>
void add_along_columns(const Pattern& pattern, Range columns, const T* values, Sum* sums) {
  const Index* indptr = pattern.indptr().data();
  const std::int32_t* indices = pattern.indices().data();
  const Shape block = pattern.block();
  const Index cols = pattern.shape().cols;
  const Index grid_rows = pattern.grid().rows;
  for (Index group = 0; group < pattern.num_masks(); ++group, sums += cols) {
    for (Index row = group * grid_rows; row < (group + 1) * grid_rows; ++row) {
      const Range numbers = blocks_within(indptr, indices, row, columns);
      for (Index number = numbers.begin; number < numbers.end; ++number) {
        const Index left = indices[number] * block.cols;
        const T* top = values + number * block.area();
        if (block.area() == 1) {
          sums[left] += convert<Sum>(*top);
          continue;
        }
        for (Index j = 0; j < std::min(block.cols, cols - left); ++j) {
          Sum part = convert<Sum>(top[j]);
          for (Index i = 1; i < block.rows; ++i) part += convert<Sum>(top[i * block.cols + j]);
          sums[left + j] += part;
        }
      }
    }
  }
}

// Copies the range `places` of the diagonal that starts at `corner`.
template <class T>
void copy_diagonal(const Pattern& pattern, Index group, Shape corner, Range places, const T* values,
                   const Dims& strides, T* out) {
  const Index* indptr = pattern.indptr().data() + group * pattern.grid().rows;
  const std::int32_t* indices = pattern.indices().data();
  const Masks masks = Masks::of(pattern);
  const Shape block = pattern.block();
  const Divider block_row_of(block.rows);
  const Divider block_col_of(block.cols);
  for (Index at = places.begin; at < places.end;) {
    const Index row = block_row_of(static_cast<std::int32_t>(corner.rows + at));
    const Index column = block_col_of(static_cast<std::int32_t>(corner.cols + at));
    const std::int32_t* last = indices + indptr[row + 1];
    const std::int32_t* found = std::lower_bound(indices + indptr[row], last, column);
    const bool is_stored = found != last && *found == column;
    const Index number = found - indices;
    Index i = corner.rows + at - row * block.rows;
    Index j = corner.cols + at - column * block.cols;
    for (; at < places.end && i < block.rows && j < block.cols; ++at, ++i, ++j) {
      out[at] = is_stored && masks[number].has(i * block.cols + j)
                    ? values[number * strides[-3] + i * strides[-2] + j * strides[-1]]
                    : T{};
    }
  }
}

}  // namespace

Array row_sums(const BlockMatrix& matrix) {
  const BlockMatrix source = compact(matrix, matrix.dtype());
  const Pattern& pattern = source.pattern();
  const Dims batch = batch_of(source);
  Dims shape = batch_and_groups(source);
  shape.push_back(source.shape().rows);
  Array all = Array::zeros(promoted(source.dtype(), DType::float64), shape);
  for (Index item = 0; pattern.num_blocks() > 0 && item < batch.product(); ++item) {
    visit_any_dtype(source.dtype(), [&]<class T>(T) {
      using Sum = std::conditional_t<ComplexElement<T>, Complex<double>, double>;
      Sum* sums = all.data<Sum>() + item * pattern.num_masks() * shape[-1];
      const T* values = item_values<T>(source, batch, item);
      if (source.is_transposed()) {
        split_columns(pattern, [&](Range part) { add_along_columns(pattern, part, values, sums); });
      } else {
        RowParts::of(pattern).for_each(
            [&](Range part) { add_along_rows(pattern, part, values, sums); });
      }
    });
  }
  return all;
}

Array diagonal(const BlockMatrix& matrix, Index offset) {
  check_on_host(matrix.values(), "the matrix");
  const Pattern& pattern = matrix.pattern();
  const Index stored = std::clamp(offset, -kMaxSide, kMaxSide) * (matrix.is_transposed() ? -1 : 1);
  const Shape corner{std::max<Index>(-stored, 0), std::max<Index>(stored, 0)};
  const Index length = std::max<Index>(
      std::min(pattern.shape().rows - corner.rows, pattern.shape().cols - corner.cols), 0);
  const Dims batch = batch_of(matrix);
  const Index groups = pattern.num_masks();
  Dims shape = batch_and_groups(matrix);
  shape.push_back(length);
  Array all = Array::uninitialized(matrix.dtype(), shape);
  constexpr Index kStepsOfASearch = 8;
  const RowParts parts = RowParts::even(length, kStepsOfASearch);
  for (Index each = 0; length > 0 && each < batch.product() * groups; ++each) {
    parts.for_each([&](Range places) {
      visit_any_dtype(matrix.dtype(), [&]<class T>(T) {
        copy_diagonal(pattern, each % groups, corner, places,
                      item_values<T>(matrix, batch, each / groups), matrix.values().strides,
                      all.data<T>() + each * length);
      });
    });
  }
  return all;
}

}  // namespace tilemul
