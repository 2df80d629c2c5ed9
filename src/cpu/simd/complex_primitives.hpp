#pragma once

// The primitives that complex products need. Where they can, they run the real primitive on twice
// as many elements.

#include "cpu/simd/copy.hpp"
#include "cpu/simd/epilogue.hpp"
#include "cpu/simd/select.hpp"

namespace tilemul::cpu::kernels {

/// Views a complex matrix with contiguous rows as a real one that is twice as wide.
template <class Ref>
[[gnu::always_inline]] static inline Ref as_parts(const Ref& matrix) {
  return {matrix.data, real_type(matrix.dtype), 2 * matrix.row_stride, 1};
}

/// `to` must be complex; `from` may be real.
template <class F32, class F64>
static void copy_complex(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols) {
  if (is_complex(from.dtype) && from.col_stride == 1 && to.col_stride == 1 && cols > 1)
    return copy<F32, F64>(as_parts(from), as_parts(to), rows, 2 * cols);
  visit_any_dtype(from.dtype, [&]<class From>(From) {
    const auto copy_to = [&]<class To>(To* target) {
      const auto* source = reinterpret_cast<const From*>(from.data);
      const Strides in{from.row_stride, from.col_stride};
      const Strides out{to.row_stride, to.col_stride};
      // Copies in bands of rows, so that a transposition uses whole cache lines on both sides.
      const Index band = cols == 1 ? rows : 8;
      for (Index top = 0; top < rows; top += band) {
        for (Index j = 0; j < cols; ++j) {
          for (Index i = top, end = smaller(rows, top + band); i < end; ++i)
            target[i * out.row + j * out.col] = convert<To>(source[i * in.row + j * in.col]);
        }
      }
    };
    if (to.dtype == DType::complex128) return copy_to(reinterpret_cast<Complex<double>*>(to.data));
    copy_to(reinterpret_cast<Complex<float>*>(to.data));
  });
}

template <class T>
static void gather_complex(const ConstMatrixRef& from, const Index* places, const MatrixRef& to,
                           Index rows, Index cols) {
  for (Index i = 0; i < rows; ++i) {
    const T* source = reinterpret_cast<const T*>(from.data) + places[i] * from.row_stride;
    T* target = reinterpret_cast<T*>(to.data) + i * to.row_stride;
    for (Index j = 0; j < cols; ++j) target[j] = source[j];
  }
}

/// No operand may repeat.
template <class V>
static void apply_complex_epilogue(const EpilogueKernelArgs& given) {
  EpilogueKernelArgs args = given;
  args.sums.stride *= 2;
  args.old.stride *= 2;
  args.bias.stride *= 2;
  args.out_stride *= 2;
  args.cols *= 2;
  apply_epilogue<V>(args);
}

template <class T>
static void fill_absent_complex(std::byte* elements, Word present, int count, double value) {
  for (Word left = ~present & low_bits(count); left != 0; left &= left - 1)
    reinterpret_cast<T*>(elements)[__builtin_ctzll(left)] = convert<T>(value);
}

template <class T>
static bool absent_complex_are_zero(const std::byte* values, const MaskedRun* runs, Index count) {
  for (const MaskedRun* run = runs; run < runs + count; ++run) {
    for (Word left = ~run->present; left != 0; left &= left - 1) {
      if (!is_zero(reinterpret_cast<const T*>(values)[run->first + __builtin_ctzll(left)]))
        return false;
    }
  }
  return true;
}

template <class V>
static bool complex_may_be_non_finite(const ConstMatrixRef& matrix, Index rows, Index cols) {
  return may_be_non_finite<V>(as_parts(matrix), rows, 2 * cols);
}

}  // namespace tilemul::cpu::kernels
