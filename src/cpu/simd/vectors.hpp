#pragma once

// Helpers that all kernels use on top of a wrapper V (see portable.hpp). Kernel headers call no
// function with external linkage, not even std::min: the linker keeps only one copy of it, which
// might hold instructions that the CPU lacks.

#include <cstddef>
#include <utility>

#include "cpu/kernel_limits.hpp"
#include "tilemul/types.hpp"

namespace tilemul::cpu::kernels {

inline constexpr Index kCacheLine = 64;

template <class T>
static constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

// GCC drops this attribute from a dependent alias.
template <class Lane, std::size_t kBytes>
struct Lanes {
  typedef Lane Vec __attribute__((vector_size(kBytes)));
};
template <class Lane, std::size_t kBytes>
using VectorOf = typename Lanes<Lane, kBytes>::Vec;

template <int kValue>
struct Constant {
  static constexpr int value = kValue;
};

/// A wrapper whose steps need more registers may bound its tiles' rows and vectors.
template <class V>
static constexpr int bounded_rows(int rows) {
  if constexpr (requires { V::kTallestTile; }) return smaller(rows, V::kTallestTile);
  return rows;
}
template <class V>
static constexpr int bounded_vectors(int vectors) {
  if constexpr (requires { V::kWidestTile; }) return smaller(vectors, V::kWidestTile);
  return vectors;
}

/// Calls body(0) … body(kCount − 1) with constants, so that arrays of vectors stay in registers.
template <int kCount, class Body>
[[gnu::always_inline]] static inline void unrolled(const Body& body) {
#ifndef __SANITIZE_ADDRESS__  // Instrumenting every copy takes minutes a file.
#pragma GCC unroll 32
#endif
  for (int i = 0; i < kCount; ++i) body(i);
}

/// Calls body(Constant<value>) for a value from 1 to kMost.
template <int kMost, class Body>
[[gnu::always_inline]] static inline void with_constant(int value, const Body& body) {
  if constexpr (kMost > 1) {
    if (value < kMost) return with_constant<kMost - 1>(value, body);
  }
  body(Constant<kMost>{});
}

/// The size of the next part, when `remaining` is cut evenly into the fewest parts of at most
/// `most`.
static constexpr int even_part(int remaining, int most) {
  if (remaining <= most) return remaining;
  const int parts = (remaining + most - 1) / most;
  return (remaining + parts - 1) / parts;
}

template <class V, class T = typename V::Scalar>
[[gnu::always_inline]] static inline typename V::Vec load(const std::byte* source) {
  return V::load(reinterpret_cast<const T*>(source));
}

template <class V>
[[gnu::always_inline]] static inline void store(std::byte* target, typename V::Vec value) {
  V::store(reinterpret_cast<typename V::Scalar*>(target), value);
}

/// Through memcpy, because a pair of bfloat16 is no float and may lie at any even address.
template <class V>
[[gnu::always_inline]] static inline auto load_splat(const std::byte* source) {
  typename V::Scalar unit;
  __builtin_memcpy(&unit, source, sizeof unit);
  return V::splat(unit);
}

/// Keeps a value in a register, where the compiler might otherwise load it again for each use.
template <class Vec>
[[gnu::always_inline]] static inline Vec in_register(Vec value) {
#ifdef __AVX2__
  asm("" : "+v"(value));
#endif
  return value;
}

/// Touches only `count` elements, and leaves the other lanes zero.
template <class V, class T>
[[gnu::always_inline]] static inline typename V::Vec load_first(const T* source, int count) {
  if constexpr (requires { V::load_first(source, count); }) {
    return V::load_first(source, count);
  } else {
    if (count == V::kLanes) return V::load(source);
    T lanes[V::kLanes] = {};
    unrolled<V::kLanes>([&](int i) {
      if (i < count) lanes[i] = source[i];
    });
    return V::load(static_cast<const T*>(lanes));
  }
}

template <class V, class T>
[[gnu::always_inline]] static inline void store_first(T* target, typename V::Vec value, int count) {
  if constexpr (requires { V::store_first(target, value, count); }) {
    V::store_first(target, value, count);
  } else {
    if (count == V::kLanes) return V::store(target, value);
    T lanes[V::kLanes];
    V::store(static_cast<T*>(lanes), value);
    unrolled<V::kLanes>([&](int i) {
      if (i < count) target[i] = lanes[i];
    });
  }
}

/// log2(kSide) perfect shuffles transpose kSide vectors, in squares of that many lanes.
template <class V, int kSide>
[[gnu::always_inline]] static inline void shuffle_rows(typename V::Vec* rows) {
  constexpr int kHalf = kSide / 2;
  unrolled<__builtin_ctz(kSide)>([&](int) __attribute__((always_inline)) {
    typename V::Vec next[kSide];
    unrolled<kHalf>([&](int i) {
      next[2 * i] = V::zip_low(rows[i], rows[i + kHalf]);
      next[2 * i + 1] = V::zip_high(rows[i], rows[i + kHalf]);
    });
    unrolled<kSide>([&](int i) { rows[i] = next[i]; });
  });
}

/// If the wrapper's zips stay within the halves of a vector, the square's two off-diagonal quarters
/// are swapped first.
template <class V>
[[gnu::always_inline]] static inline void transpose(typename V::Vec (&rows)[V::kLanes]) {
  if constexpr (requires { V::low_halves(rows[0], rows[0]); }) {
    constexpr int kHalf = V::kLanes / 2;
    unrolled<kHalf>([&](int i) {
      const typename V::Vec upper = rows[i];
      rows[i] = V::low_halves(upper, rows[i + kHalf]);
      rows[i + kHalf] = V::high_halves(upper, rows[i + kHalf]);
    });
    shuffle_rows<V, kHalf>(rows);
    shuffle_rows<V, kHalf>(rows + kHalf);
  } else {
    shuffle_rows<V, V::kLanes>(rows);
  }
}

/// Lane i of the result is the sum of all lanes of rows[i], for kCount up to kLanes. Each round
/// halves the number of vectors, so a sum takes about three instructions instead of 2·log2(kLanes).
/// A recursive call takes the vectors kStep·i + kFirst, and interleaves their lanes.
template <class V, int kCount, int kStep = 1, int kFirst = 0>
[[gnu::always_inline]] static inline typename V::Vec lane_sums(const typename V::Vec* rows) {
  if constexpr (kStep == V::kLanes) {
    return rows[kFirst];
  } else {
    const typename V::Vec a = lane_sums<V, kCount, 2 * kStep, kFirst>(rows);
    typename V::Vec b = a;
    if constexpr (kFirst + kStep < kCount)
      b = lane_sums<V, kCount, 2 * kStep, kFirst + kStep>(rows);
    if constexpr (2 * kStep == V::kLanes && requires { V::low_halves(a, b); })
      return V::low_halves(a, b) + V::high_halves(a, b);
    return V::zip_low(a, b) + V::zip_high(a, b);
  }
}

}  // namespace tilemul::cpu::kernels
