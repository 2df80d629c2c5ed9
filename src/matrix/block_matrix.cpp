#include "tilemul/block_matrix.hpp"

#include <algorithm>
#include <cstring>

#include "matrix/grid.hpp"
#include "matrix/masks.hpp"
#include "matrix/scalar.hpp"
#include "matrix/support.hpp"
#include "matrix/values.hpp"
#include "tilemul/algebra.hpp"

namespace tilemul {
namespace {

// `from` and `to` must have the same type.
void copy_block(const ConstMatrixRef& from, const MatrixRef& to, Shape extent) {
  visit_any_dtype(from.dtype, [&]<class T>(T) {
    const auto* source = reinterpret_cast<const T*>(from.data);
    auto* target = reinterpret_cast<T*>(to.data);
    for (Index i = 0; i < extent.rows; ++i) {
      for (Index j = 0; j < extent.cols; ++j) {
        target[i * to.row_stride + j * to.col_stride] =
            source[i * from.row_stride + j * from.col_stride];
      }
    }
  });
}

// Zeroes the absent elements. The block is `width` wide, and `to` holds only its top-left `extent`.
void clear_absent(BlockMask mask, Index width, const MatrixRef& to, Shape extent) {
  for (Index i = 0; !mask.is_whole() && i < extent.rows; ++i) {
    for_each_absent({mask.words, mask.first + i * width}, extent.cols,
                    [&](Index j) { std::memset(to.at(i, j).data, 0, size_of(to.dtype)); });
  }
}

bool all_zero(const ConstMatrixRef& block, Shape extent) {
  return visit_any_dtype(block.dtype, [&]<class T>(T) {
    const auto* elements = reinterpret_cast<const T*>(block.data);
    for (Index i = 0; i < extent.rows; ++i) {
      for (Index j = 0; j < extent.cols; ++j) {
        if (!is_zero(elements[i * block.row_stride + j * block.col_stride])) return false;
      }
    }
    return true;
  });
}

// Calls function(number of the matrix in the batch, place, block) for every stored block.
template <class Function>
void for_each_stored(const BlockMatrix& matrix, const Function& function) {
  const ConstView& values = matrix.values();
  check_on_host(values, "the matrix");
  const Dims batch = values.shape.without_last(3);
  const Index count = matrix.pattern().num_blocks() == 0 ? 0 : batch.product();
  for (Index item = 0; item < count; ++item) {
    const Index offset = strided_offset(item, batch, values.strides);
    for_each_block(matrix.pattern(), [&](const BlockPlace& place) {
      function(item, place,
               last_two_axes(values).shifted(offset + place.number * values.strides[-3]));
    });
  }
}

}  // namespace

BlockMatrix::BlockMatrix(Pattern pattern, const ConstView& values)
    : pattern_(std::move(pattern)), values_(values) {
  check_view(values, "values");
  if (values.shape != values_shape(values.shape.without_last(3), pattern_)) {
    fail<ShapeError>("values has shape ", values.shape, "; the pattern needs [..., ",
                     pattern_.num_blocks(), ", ", pattern_.block().rows, ", ",
                     pattern_.block().cols, "]");
  }
}

BlockMatrix::BlockMatrix(Pattern pattern, const Array& values)
    : BlockMatrix(std::move(pattern), ConstView(values.view())) {
  owner_ = values.owner();
}

BlockMatrix BlockMatrix::from_dense(const ConstView& dense, Shape block) {
  check_view(dense, "the dense matrix");
  check_on_host(dense, "the dense matrix");
  if (dense.rank() != 2 && dense.rank() != 3) {
    fail<ShapeError>("the dense matrix has shape ", dense.shape,
                     "; expected [rows, cols] or [groups, rows, cols]");
  }
  const Shape shape{dense.shape[-2], dense.shape[-1]};
  const auto groups = dense.rank() == 3 ? std::optional(dense.shape[0]) : std::nullopt;
  const Shape grid = checked_grid(shape, block, groups);
  const auto corner = [&](Index group, Index row, Index col) {
    return last_two_axes(dense).shifted(group * dense.strides[0]).at(row, col);
  };

  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  for (Index block_row = 0; block_row < groups.value_or(1) * grid.rows; ++block_row) {
    const Index group = block_row / grid.rows;
    const Index row = block_row % grid.rows * block.rows;
    for (std::int32_t index = 0; index < grid.cols; ++index) {
      const Index col = index * block.cols;
      const Shape extent{std::min(block.rows, shape.rows - row),
                         std::min(block.cols, shape.cols - col)};
      if (!all_zero(corner(group, row, col), extent)) indices.push_back(index);
    }
    indptr.push_back(std::ssize(indices));
  }

  const auto pattern =
      Pattern::from_bsr(std::move(indptr), std::move(indices), block, shape, groups);
  const Array values = Array::zeros(dense.dtype, values_shape({}, pattern));
  for_each_block(pattern, [&](const BlockPlace& place) {
    copy_block(corner(place.group, place.row, place.col),
               last_two_axes(values.view()).shifted(place.number * block.area()), place.extent);
  });
  return BlockMatrix(pattern, values).assume_zero_fill();
}

BlockMatrix BlockMatrix::ones(const Pattern& pattern, DType dtype) {
  const double one = 1;
  return BlockMatrix(pattern, ConstView(&one, values_shape({}, pattern), {0, 0, 0})).astype(dtype);
}

Shape BlockMatrix::shape() const {
  return transposed_ ? pattern_.shape().transposed() : pattern_.shape();
}

BlockMatrix BlockMatrix::transposed() const {
  BlockMatrix matrix = *this;
  matrix.transposed_ = !transposed_;
  return matrix;
}

BlockMatrix BlockMatrix::assume_zero_fill() const {
  BlockMatrix matrix = *this;
  matrix.has_zero_fill_ = true;
  return matrix;
}

BlockMatrix BlockMatrix::astype(DType dtype) const { return compact_copy(*this, dtype); }

BlockMatrix BlockMatrix::with_pattern(const Pattern& pattern) const {
  check_same_grid(pattern_, pattern);
  std::vector<Index> new_number(pattern_.num_blocks(), -1);
  const auto old_indptr = pattern_.indptr();
  const auto old_indices = pattern_.indices();
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  for (std::size_t row = 0; row + 1 < indptr.size(); ++row) {
    Index number = indptr[row];
    for (Index old = old_indptr[row]; old < old_indptr[row + 1]; ++old) {
      while (number < indptr[row + 1] && indices[number] < old_indices[old]) ++number;
      if (number < indptr[row + 1] && indices[number] == old_indices[old]) new_number[old] = number;
    }
  }

  const Array values = Array::zeros(dtype(), values_shape(values_.shape.without_last(3), pattern));
  const Index num_blocks = pattern.num_blocks();
  const Index area = pattern.block().area();
  const Index width = pattern.block().cols;
  const Masks old_masks = Masks::of(pattern_);
  const Masks new_masks = Masks::of(pattern);
  const bool is_other = pattern != pattern_;
  for_each_stored(*this, [&](Index item, const BlockPlace& place, const ConstMatrixRef& block) {
    const Index number = new_number[place.number];
    if (number < 0) return;
    const MatrixRef to = last_two_axes(values.view()).shifted((item * num_blocks + number) * area);
    copy_block(block, to, place.extent);
    clear_absent(old_masks[place.number], width, to, place.extent);
    if (is_other) clear_absent(new_masks[number], width, to, place.extent);
  });
  BlockMatrix copy(pattern, values);
  copy.transposed_ = transposed_;
  return copy.assume_zero_fill();
}

Array BlockMatrix::to_dense() const {
  Dims dense_shape = batch_and_groups(*this);
  dense_shape.push_back(shape().rows);
  dense_shape.push_back(shape().cols);
  Array dense = Array::zeros(dtype(), dense_shape);
  const MatrixRef first = last_two_axes(transposed_ ? dense.view().transposed() : dense.view());
  const Index groups = pattern_.num_masks();
  const Masks masks = Masks::of(pattern_);
  const Index area = shape().area();
  for_each_stored(*this, [&](Index item, const BlockPlace& place, const ConstMatrixRef& block) {
    const MatrixRef to =
        first.shifted((item * groups + place.group) * area).at(place.row, place.col);
    copy_block(block, to, place.extent);
    clear_absent(masks[place.number], pattern_.block().cols, to, place.extent);
  });
  return dense;
}

Array BlockMatrix::diagonal() const { return tilemul::diagonal(*this, 0); }

Entries BlockMatrix::to_entries() const {
  if (batch_and_groups(*this).size() > 0) {
    fail<ShapeError>("the matrix has groups or batches, ", batch_and_groups(*this),
                     ", and a list of entries holds only a single matrix");
  }
  Entries entries{.shape = shape()};
  const Index count = pattern_.nnz();
  entries.rows.reserve(count);
  entries.cols.reserve(count);
  entries.values.reserve(count);
  if (is_complex(dtype())) entries.imaginary.emplace().reserve(count);
  const Masks masks = Masks::of(pattern_);
  const Index width = pattern_.block().cols;
  visit_any_dtype(dtype(), [&]<class T>(T) {
    for_each_stored(*this, [&](Index, const BlockPlace& place, const ConstMatrixRef& block) {
      const BlockMask mask = masks[place.number];
      const auto* elements = reinterpret_cast<const T*>(block.data);
      for (Index i = 0; i < place.extent.rows; ++i) {
        for (Index j = 0; j < place.extent.cols; ++j) {
          if (!mask.has(i * width + j)) continue;
          entries.rows.push_back(static_cast<std::int32_t>(place.row + i));
          entries.cols.push_back(static_cast<std::int32_t>(place.col + j));
          const T value = elements[i * block.row_stride + j * block.col_stride];
          entries.values.push_back(convert<double>(value));
          if constexpr (ComplexElement<T>) entries.imaginary->push_back(value.im);
        }
      }
    });
  });
  if (transposed_) entries.rows.swap(entries.cols);
  return entries;
}

}  // namespace tilemul
