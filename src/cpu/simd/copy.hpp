#pragma once

// Packing and storing: every conversion of type and layout, so that the multiply kernels need none.

#include "cpu/primitives.hpp"
#include "cpu/simd/vectors.hpp"
#include "matrix/scalar.hpp"

namespace tilemul::cpu::kernels {

template <class V, class From, class To>
[[gnu::always_inline]] static inline void copy_row(const From* from, To* to, Index count) {
  Index i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) V::store(to + i, V::load(from + i));
  if (i < count) {
    const int rest = static_cast<int>(count - i);
    store_first<V>(to + i, load_first<V>(from + i, rest), rest);
  }
}

// The hardware does not prefetch short pieces of rows that lie far apart.
template <class T>
[[gnu::always_inline]] static inline void prefetch_later_row(const T* row, Index stride,
                                                             Index rows_left, Index cols) {
  constexpr Index kRowsAhead = 24;
  constexpr Index kLongestPiece = 1024;
  const Index bytes = cols * Index{sizeof(T)};
  if (stride <= 2 * cols || bytes > kLongestPiece || rows_left <= kRowsAhead) return;
  const auto* later = reinterpret_cast<const std::byte*>(row + kRowsAhead * stride);
  for (Index at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(later + at);
  __builtin_prefetch(later + bytes - 1);
}

template <class V, class From, class To>
static void copy_rows(const From* from, Index from_stride, To* to, Index to_stride, Index rows,
                      Index cols) {
  for (Index i = 0; i < rows; ++i) {
    prefetch_later_row(from + i * from_stride, from_stride, rows - i, cols);
    copy_row<V>(from + i * from_stride, to + i * to_stride, cols);
  }
}

template <class V, class To>
static void fill_row(typename V::Vec value, To* to, Index count) {
  Index i = 0;
  for (; i + V::kLanes <= count; i += V::kLanes) V::store(to + i, value);
  if (i < count) store_first<V>(to + i, value, static_cast<int>(count - i));
}

template <class V, class From, class To>
[[gnu::always_inline]] static inline void transpose_whole_square(const From* from,
                                                                 Index from_stride, To* to,
                                                                 Index to_stride) {
  typename V::Vec square[V::kLanes];
  unrolled<V::kLanes>([&](int i) { square[i] = V::load(from + i * from_stride); });
  transpose<V>(square);
  unrolled<V::kLanes>([&](int j) { V::store(to + j * to_stride, square[j]); });
}

template <class V, class From, class To>
[[gnu::flatten, gnu::noinline]] static void transpose_square(const From* from, Index from_stride,
                                                             To* to, Index to_stride, int rows,
                                                             int cols) {
  if (rows == V::kLanes && cols == V::kLanes)
    return transpose_whole_square<V>(from, from_stride, to, to_stride);
  typename V::Vec square[V::kLanes];
  unrolled<V::kLanes>([&](int i) {
    square[i] = i < rows ? load_first<V>(from + i * from_stride, cols) : typename V::Vec{};
  });
  transpose<V>(square);
  unrolled<V::kLanes>([&](int j) {
    if (j < cols) store_first<V>(to + j * to_stride, square[j], rows);
  });
}

// to[j][i] = from[i][j]. The side with the longer stride is taken to be the caller's array, and is
// walked along its rows, so that the hardware prefetches them.
template <class V, class From, class To>
[[gnu::flatten, gnu::noinline]] static void transpose_rows(const From* from, Index from_stride,
                                                           To* to, Index to_stride, Index rows,
                                                           Index cols) {
  constexpr Index kLanes = V::kLanes;
  // Squares go in patches a cache line wide, so that no line on either side is fetched twice.
  constexpr Index kPatch = kCacheLine / sizeof(typename V::Scalar);
  const auto square = [&](Index i, Index j, Index end_i, Index end_j) {
    const From* source = from + i * from_stride + j;
    To* target = to + j * to_stride + i;
    // Small squares are inlined, since a call costs as much as transposing one.
    if (kLanes <= 4 && i + kLanes <= end_i && j + kLanes <= end_j)
      return transpose_whole_square<V>(source, from_stride, target, to_stride);
    transpose_square<V>(source, from_stride, target, to_stride,
                        static_cast<int>(smaller(kLanes, end_i - i)),
                        static_cast<int>(smaller(kLanes, end_j - j)));
  };
  // Rows a power of two apart share one cache set and evict each other, so vectors that straddle
  // two lines would fetch each line twice. In long rows, the first patch is therefore cut short, so
  // that the later ones are aligned.
  const auto walk = [](const auto* first, Index stride, Index count, Index length,
                       const auto& body) {
    for (Index top = 0; top < count; top += kPatch) {
      const Index bottom = smaller(count, top + kPatch);
      const auto address = reinterpret_cast<std::uintptr_t>(first + top * stride);
      const auto offset = static_cast<Index>(address / sizeof(*first) % kPatch);
      for (Index left = 0, next = kPatch - (length >= 4 * kPatch ? offset : 0); left < length;
           left = next, next += kPatch) {
        const Index right = smaller(length, next);
        for (Index row = top; row < bottom; row += kLanes) {
          for (Index at = left; at < right; at += kLanes) body(row, at, bottom, right);
        }
      }
    }
  };
  if (from_stride >= to_stride) return walk(from, from_stride, rows, cols, square);
  walk(to, to_stride, cols, rows,
       [&](Index j, Index i, Index end_j, Index end_i) { square(i, j, end_i, end_j); });
}

// Whether one wrapper can load From and store To, rounding at most once.
template <class From, class To>
inline constexpr bool kVectorised = (sizeof(From) == 8) == (sizeof(To) == 8);

struct Strides {
  Index row;
  Index col;
};

template <class V, class From, class To>
static void copy_typed(const From* from, Strides in, To* to, Strides out, Index rows, Index cols) {
  // Put the target's contiguous axis, or else the longer one, innermost.
  if (cols == 1 || (rows > 1 && out.col != 1 && (out.row == 1 || rows > cols))) {
    const Index length = rows;
    rows = cols;
    cols = length;
    in = {in.col, in.row};
    out = {out.col, out.row};
  }
  if constexpr (kVectorised<From, To>) {
    if (out.col == 1 && in.col == 1) {
      return copy_rows<V>(from, in.row, to, out.row, rows, cols);
    }
    if (out.col == 1 && in.col == 0) {
      for (Index i = 0; i < rows && cols > 0; ++i) {
        fill_row<V>(V::splat(widen(from[i * in.row])), to + i * out.row, cols);
      }
      return;
    }
    if (out.col == 1 && in.row == 1 && rows > 2) {
      return transpose_rows<V>(from, in.col, to, out.row, cols, rows);
    }
  }
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < cols; ++j) {
      From element;
      __builtin_memcpy(&element, from + i * in.row + j * in.col, sizeof element);
      to[i * out.row + j * out.col] = convert<To>(element);
    }
  }
}

template <class F32, class F64, class Body>
static void with_element_types(const ConstMatrixRef& from, const MatrixRef& to, const Body& body) {
  visit_dtype(from.dtype, [&]<class From>(From) {
    visit_dtype(to.dtype, [&]<class To>(To) {
      using V = std::conditional_t<sizeof(From) == 8, F64, F32>;
      body(V{}, reinterpret_cast<const From*>(from.data), reinterpret_cast<To*>(to.data));
    });
  });
}

template <class F32, class F64>
static void copy(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols) {
  with_element_types<F32, F64>(from, to, [&]<class V>(V, const auto* source, auto* target) {
    copy_typed<V>(source, {from.row_stride, from.col_stride}, target,
                  {to.row_stride, to.col_stride}, rows, cols);
  });
}

template <class V>
struct Streaming : V {
  static void store(typename V::Scalar* target, typename V::Vec value) { V::stream(target, value); }
};

template <class V>
static bool stream(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols) {
  using T = typename V::Scalar;
  if constexpr (requires(T * target) { V::stream(target, typename V::Vec{}); }) {
    const Index outer_stride = to.col_stride == 1 ? to.row_stride : to.col_stride;
    if (to.dtype == from.dtype && outer_stride % V::kLanes == 0 &&
        reinterpret_cast<std::uintptr_t>(to.data) % kCacheLine == 0) {
      copy_typed<Streaming<V>>(reinterpret_cast<const T*>(from.data),
                               {from.row_stride, from.col_stride}, reinterpret_cast<T*>(to.data),
                               {to.row_stride, to.col_stride}, rows, cols);
      return true;
    }
  }
  return false;
}

template <class F32, class F64>
static void gather(const ConstMatrixRef& from, const Index* places, const MatrixRef& to, Index rows,
                   Index cols) {
  const Index from_stride = from.row_stride;
  const Index to_stride = to.row_stride;
  with_element_types<F32, F64>(
      from, to, [&]<class V, class From, class To>(V, const From* source, To* target) {
        if (cols == 1) {
          for (Index i = 0; i < rows; ++i) {
            target[i * to_stride] = convert<To>(source[places[i] * from_stride]);
          }
          return;
        }
        for (Index i = 0; i < rows; ++i) {
          if constexpr (kVectorised<From, To>) {
            copy_row<V>(source + places[i] * from_stride, target + i * to_stride, cols);
          } else {
            copy_typed<V>(source + places[i] * from_stride, {0, 1}, target + i * to_stride, {0, 1},
                          1, cols);
          }
        }
      });
}

// to[j][i] = the pair of from[2i][j] and from[2i + 1][j], for at most a vector's length of each.
template <class V>
[[gnu::flatten]] static void transpose_pairs(const BFloat16* from, Index from_stride, float* to,
                                             Index to_stride, int pairs, int cols) {
  typename V::Vec square[V::kLanes];
  unrolled<V::kLanes>([&](int i) {
    const BFloat16* even = from + 2 * i * from_stride;
    square[i] = i < pairs ? V::load_pairs(even, even + from_stride, cols) : typename V::Vec{};
  });
  transpose<V>(square);
  unrolled<V::kLanes>([&](int j) {
    if (j < cols) store_first<V>(to + j * to_stride, square[j], pairs);
  });
}

template <class V>
static void pack_pairs(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols) {
  const auto* source = reinterpret_cast<const BFloat16*>(from.data);
  auto* target = reinterpret_cast<float*>(to.data);
  Index row = 0;
  if (from.col_stride == 1 && to.col_stride == 1) {
    for (; row < rows; row += 2) {
      const BFloat16* even = source + row * from.row_stride;
      prefetch_later_row(even, from.row_stride, rows - row, cols);
      prefetch_later_row(even + from.row_stride, from.row_stride, rows - row - 1, cols);
      for (Index j = 0; j < cols; j += V::kLanes) {
        const int count = static_cast<int>(smaller<Index>(V::kLanes, cols - j));
        const BFloat16* odd = row + 1 < rows ? even + from.row_stride + j : nullptr;
        store_first<V>(target + row / 2 * to.row_stride + j, V::load_pairs(even + j, odd, count),
                       count);
      }
    }
  } else if (from.row_stride == 1 && from.col_stride % 2 == 0 && to.col_stride == 1) {
    // The pairs are there already, so this is a transposition of 32-bit units.
    transpose_rows<V>(reinterpret_cast<const float*>(source), from.col_stride / 2, target,
                      to.row_stride, cols, rows / 2);
    row = rows / 2 * 2;
  } else if (from.row_stride == 1 && to.row_stride == 1) {
    for (Index j = 0; j < cols; ++j) {
      __builtin_memcpy(target + j * to.col_stride, source + j * from.col_stride, rows / 2 * 4);
    }
    row = rows / 2 * 2;
  } else if (from.col_stride == 1 && to.row_stride == 1) {
    for (Index i = 0; i < rows / 2; i += V::kLanes) {
      for (Index j = 0; j < cols; j += V::kLanes) {
        transpose_pairs<V>(source + 2 * i * from.row_stride + j, from.row_stride,
                           target + j * to.col_stride + i, to.col_stride,
                           static_cast<int>(smaller<Index>(V::kLanes, rows / 2 - i)),
                           static_cast<int>(smaller<Index>(V::kLanes, cols - j)));
      }
    }
    row = rows / 2 * 2;
  }
  for (; row < rows; row += 2) {
    for (Index j = 0; j < cols; ++j) {
      const BFloat16* even = source + row * from.row_stride + j * from.col_stride;
      const std::uint32_t odd = row + 1 < rows ? even[from.row_stride].bits : 0;
      target[row / 2 * to.row_stride + j * to.col_stride] = float_of(even->bits | odd << 16);
    }
  }
}

}  // namespace tilemul::cpu::kernels
