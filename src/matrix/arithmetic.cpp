// Arithmetic element by element.

#include <cmath>
#include <cstring>
#include <functional>

#include "matrix/layouts.hpp"
#include "matrix/scalar.hpp"
#include "matrix/support.hpp"
#include "matrix/values.hpp"

namespace tilemul {
namespace {

enum class Elements : std::uint8_t { of_either, of_both };

template <class T, class Operation>
void combine_run(const T* a, const T* b, Index count, const Operation& operation, T* out) {
  for (Index at = 0; at < count; ++at) out[at] = convert<T>(operation(widen(a[at]), widen(b[at])));
}

/// Finds an operand's blocks while the caller walks the rows of the result's pattern.
template <class T>
class Follower {
 public:
  Follower(const Pattern& pattern, const T* values, const T* zeros)
      : indptr_(pattern.indptr().data()),
        indices_(pattern.indices().data()),
        area_(pattern.block().area()),
        values_(values),
        zeros_(zeros) {}

  void begin_row(Index row) {
    number_ = indptr_[row];
    end_ = indptr_[row + 1];
  }

  /// The block in `column`, or zeros if there is none. Columns must ascend within a row.
  const T* at(std::int32_t column) {
    while (number_ < end_ && indices_[number_] < column) ++number_;
    if (number_ == end_) return zeros_;
    const bool is_here = indices_[number_] == column;
    // A table lookup, since a conditional would become a branch that is often mispredicted.
    const std::array<const T*, 2> choices{zeros_, values_ + number_ * area_};
    number_ += static_cast<Index>(is_here);
    return choices[static_cast<int>(is_here)];
  }

 private:
  const Index* indptr_;
  const std::int32_t* indices_;
  Index area_;
  const T* values_;
  const T* zeros_;
  Index number_ = 0;
  Index end_ = 0;
};

template <class T, class Operation>
void combine_rows(Follower<T> a, Follower<T> b, const Pattern& pattern, Range rows,
                  const Operation& operation, T* out) {
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  const Index area = pattern.block().area();
  for (Index row = rows.begin; row < rows.end; ++row) {
    a.begin_row(row);
    b.begin_row(row);
    for (Index number = indptr[row], end = indptr[row + 1]; number < end; ++number) {
      const T* x = a.at(indices[number]);
      const T* y = b.at(indices[number]);
      combine_run(x, y, area, operation, out + number * area);
    }
  }
}

// Combines two 1×1 patterns without masks on their union. The merge has no branches but its loops'
// conditions.
template <class T, class Operation>
void merge_rows(const Pattern& a, const T* a_values, const Pattern& b, const T* b_values,
                Range rows, const Operation& operation, T* out) {
  const Index* a_indptr = a.indptr().data();
  const Index* b_indptr = b.indptr().data();
  const std::int32_t* a_indices = a.indices().data();
  const std::int32_t* b_indices = b.indices().data();
  const auto emit = [&](T first, T second) { combine_run(&first, &second, 1, operation, out++); };
  const auto kept = [](T value, Index is_kept) {
    std::array<Word, (sizeof value + 7) / 8> words{};
    std::memcpy(words.data(), &value, sizeof value);
    for (Word& bits : words) bits &= static_cast<Word>(-is_kept);
    std::memcpy(&value, words.data(), sizeof value);
    return value;
  };
  Index x = a_indptr[rows.begin];
  Index y = b_indptr[rows.begin];
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Index x_end = a_indptr[row + 1];
    const Index y_end = b_indptr[row + 1];
    while (x < x_end && y < y_end) {
      const auto in_a = static_cast<Index>(a_indices[x] <= b_indices[y]);
      const auto in_b = static_cast<Index>(b_indices[y] <= a_indices[x]);
      emit(kept(a_values[x], in_a), kept(b_values[y], in_b));
      x += in_a;
      y += in_b;
    }
    while (x < x_end) emit(a_values[x++], T{});
    while (y < y_end) emit(T{}, b_values[y++]);
  }
}

// Reuses an operand's own pattern where it can, since plans may already exist for that.
Pattern combined(const Pattern& a, const Pattern& b, Elements elements) {
  if (a == b) return a;
  const Pattern both = elements == Elements::of_either ? a | b : a & b;
  return both == a ? a : both == b ? b : both;
}

// Both operands with compact values, and with the same type, orientation and block.
std::array<BlockMatrix, 2> aligned(const BlockMatrix& a, const BlockMatrix& b) {
  if (a.shape() != b.shape())
    fail<ShapeError>("the matrices have shapes ", a.shape(), " and ", b.shape(),
                     "; they must agree");
  if (a.pattern().groups() != b.pattern().groups()) {
    fail<ShapeError>("the matrices must have the same groups, but one is ", describe(a.pattern()),
                     " and the other ", describe(b.pattern()));
  }
  const bool are_alike = a.is_transposed() == b.is_transposed();
  const BlockMatrix x = are_alike ? a : untransposed(a);
  const BlockMatrix y = are_alike ? b : untransposed(b);
  const auto [first, second] = in_matching_blocks(x.pattern(), y.pattern(), false);
  const DType dtype = promoted(a.dtype(), b.dtype());
  return {compact(moved_to(x, first), dtype), compact(moved_to(y, second), dtype)};
}

template <class Operation>
BlockMatrix combine(const BlockMatrix& first, const BlockMatrix& second, Elements elements,
                    const Operation& operation) {
  const Dims batch = broadcast_batch(first, second);
  const std::array operands = aligned(first, second);
  const BlockMatrix& a = operands[0];
  const BlockMatrix& b = operands[1];
  const Pattern pattern = combined(a.pattern(), b.pattern(), elements);
  const bool is_shared = a.pattern() == b.pattern();
  const auto indptr = pattern.indptr();
  const Index area = pattern.block().area();
  const bool merges = area == 1 && elements == Elements::of_either && a.pattern().masks().empty() &&
                      b.pattern().masks().empty();
  const Array values = visit_any_dtype(a.dtype(), [&]<class T>(T) {
    const std::vector<T> zeros(is_shared ? 0 : area);
    return computed_values<T>(pattern, batch, [&](Range rows, Index item, T* out) {
      const T* x = item_values<T>(a, batch, item);
      const T* y = item_values<T>(b, batch, item);
      if (is_shared) {
        const Index at = indptr[rows.begin] * area;
        return combine_run(x + at, y + at, indptr[rows.end] * area - at, operation, out + at);
      }
      if (merges)
        return merge_rows(a.pattern(), x, b.pattern(), y, rows, operation,
                          out + indptr[rows.begin]);
      combine_rows<T>({a.pattern(), x, zeros.data()}, {b.pattern(), y, zeros.data()}, pattern, rows,
                      operation, out);
      // An infinity times the other operand's fill would leave a NaN in an absent element.
      if (elements == Elements::of_both) clear_fill(pattern, rows, out);
    });
  });
  return new_matrix(pattern, values, a.is_transposed());
}

// Applies `function` to each element. The result has `dtype`, unless the function makes complex
// numbers real.
template <class Function>
BlockMatrix mapped(const BlockMatrix& matrix, DType dtype, bool keeps_zero,
                   const Function& function) {
  const BlockMatrix source = compact(matrix, dtype);
  const Pattern& pattern = source.pattern();
  const auto indptr = pattern.indptr();
  const Index area = pattern.block().area();
  const Dims batch = batch_of(source);
  const Array values = visit_any_dtype(dtype, [&]<class T>(T zero) {
    using Out = std::conditional_t<ComplexElement<T>, decltype(function(widen(zero))), T>;
    return computed_values<Out>(pattern, batch, [&](Range rows, Index item, Out* out) {
      // A local copy, so that the compiler knows that no store to `out` changes it.
      const Function own = function;
      const T* from = item_values<T>(source, batch, item);
      for (Index at = indptr[rows.begin] * area, end = indptr[rows.end] * area; at < end; ++at)
        out[at] = convert<Out>(own(widen(from[at])));
      if (!keeps_zero) clear_fill(pattern, rows, out);
    });
  });
  return new_matrix(pattern, values, source.is_transposed());
}

template <class T>
void scale_rows(const Pattern& pattern, Range rows, const T* from, const ConstView& factors,
                T* out) {
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  const Shape shape = pattern.shape();
  const Shape block = pattern.block();
  const Index grid_rows = pattern.grid().rows;
  const Index row_stride = factors.strides[0];
  const Index col_stride = factors.strides[1];
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Index top = (row < grid_rows ? row : row % grid_rows) * block.rows;
    const T* line = static_cast<const T*>(factors.data) + top * row_stride;
    for (Index number = indptr[row], end = indptr[row + 1]; number < end; ++number) {
      if (block.area() == 1) {
        out[number] = convert<T>(widen(from[number]) * widen(line[indices[number] * col_stride]));
        continue;
      }
      const Index left = indices[number] * block.cols;
      for (Index i = 0; i < std::min(block.rows, shape.rows - top); ++i) {
        const Index at = number * block.area() + i * block.cols;
        const T* own = line + i * row_stride + left * col_stride;
        for (Index j = 0; j < std::min(block.cols, shape.cols - left); ++j)
          out[at + j] = convert<T>(widen(from[at + j]) * widen(own[j * col_stride]));
      }
    }
  }
  clear_fill(pattern, rows, out);
}

}  // namespace

BlockMatrix add(const BlockMatrix& a, const BlockMatrix& b) {
  return combine(a, b, Elements::of_either, std::plus());
}

BlockMatrix subtract(const BlockMatrix& a, const BlockMatrix& b) {
  return combine(a, b, Elements::of_either, std::minus());
}

BlockMatrix multiply_elements(const BlockMatrix& a, const BlockMatrix& b) {
  return combine(a, b, Elements::of_both, std::multiplies());
}

BlockMatrix scale(const BlockMatrix& matrix, std::complex<double> factor, DType dtype) {
  const Complex<double> own{factor.real(), factor.imag()};
  if (own.im != 0) check_convertible(DType::complex128, dtype);
  const bool is_finite = std::isfinite(static_cast<float>(std::abs(factor)));
  return mapped(matrix, dtype, is_finite, [own]<class Sum>(Sum value) {
    const Sum rounded = convert<Sum>(own);
    if constexpr (ComplexElement<Sum>) {
      // A real factor scales each part alone, since its imaginary zero times an infinity would be
      // NaN.
      if (own.im == 0) return Sum{value.re * rounded.re, value.im * rounded.re};
    }
    return value * rounded;
  });
}

BlockMatrix absolute(const BlockMatrix& matrix) {
  return mapped(matrix, matrix.dtype(), true, []<class Sum>(Sum value) {
    if constexpr (!ComplexElement<Sum>) {
      return std::abs(value);
    } else {
      // std::hypot is slow, and is needed only if the square overflows or underflows.
      const auto square = value.re * value.re + value.im * value.im;
      return std::isnormal(square) ? std::sqrt(square) : std::hypot(value.re, value.im);
    }
  });
}

BlockMatrix conjugate(const BlockMatrix& matrix) {
  return mapped(matrix, matrix.dtype(), true, []<class Sum>(Sum value) {
    if constexpr (ComplexElement<Sum>) value.im = -value.im;
    return value;
  });
}

BlockMatrix scale(const BlockMatrix& matrix, const ConstView& factors) {
  check_view(factors, "the dense operand");
  check_on_host(factors, "the dense operand");
  if (factors.shape != Dims{matrix.shape().rows, matrix.shape().cols}) {
    fail<ShapeError>("the matrix has shape ", matrix.shape(), " and the dense operand ",
                     factors.shape, "; they must agree");
  }
  const BlockMatrix source = compact(matrix, factors.dtype);
  const ConstView as_stored = source.is_transposed() ? factors.transposed() : factors;
  const Dims batch = batch_of(source);
  const Array values = visit_any_dtype(source.dtype(), [&]<class T>(T) {
    return computed_values<T>(source.pattern(), batch, [&](Range rows, Index item, T* out) {
      scale_rows(source.pattern(), rows, item_values<T>(source, batch, item), as_stored, out);
    });
  });
  return new_matrix(source.pattern(), values, source.is_transposed());
}

}  // namespace tilemul
