#pragma once

// Applying masks of bits to vectors.

#include <type_traits>

#include "cpu/primitives.hpp"
#include "cpu/simd/vectors.hpp"

namespace tilemul::cpu::kernels {

/// Unsigned integers that are as wide as the lanes of V.
template <class V>
struct LaneBits {
  using Lane = std::conditional_t<sizeof(typename V::Scalar) == 4, std::uint32_t, std::uint64_t>;
  // NOLINTNEXTLINE(modernize-use-using): GCC drops this attribute from a dependent alias.
  typedef Lane Vec __attribute__((vector_size(sizeof(typename V::Vec))));
  static constexpr int kBits = 8 * sizeof(Lane);
};

template <class V>
[[gnu::flatten]] static void fill_absent(std::byte* elements, std::uint64_t present, int count,
                                         double value) {
  using Bits = LaneBits<V>;
  auto* first = reinterpret_cast<typename V::Scalar*>(elements);
  const typename V::Vec filler = V::splat(static_cast<typename V::Scalar>(value));
  typename Bits::Vec own{};
  unrolled<V::kLanes>([&](int i) { own[i] = 1U << i; });
  for (int at = 0; at < count; at += V::kLanes) {
    const int lanes = smaller(V::kLanes, count - at);
    const auto is_present = (own & static_cast<typename Bits::Lane>(present >> at)) != 0;
    store_first<V>(first + at, is_present ? load_first<V>(first + at, lanes) : filler, lanes);
  }
}

/// Each lane keeps its own column's bits, so they need no transposing.
template <class V>
[[gnu::flatten]] static void hide_columns(const Panel& scores, const std::uint64_t* visible) {
  using Bits = LaneBits<V>;
  const typename V::Vec hidden = V::splat(static_cast<typename V::Scalar>(-__builtin_inf()));
  for (Index vector = 0; vector < scores.vectors; ++vector) {
    typename Bits::Vec bits{};
    std::byte* at = scores.data + vector * Index{sizeof bits};
    for (Index row = 0; row < scores.rows; ++row, at += scores.stride, bits >>= 1) {
      if (row % Bits::kBits == 0) {
        unrolled<V::kLanes>([&](int i) {
          bits[i] = static_cast<typename Bits::Lane>(visible[vector * V::kLanes + i] >> row);
        });
      }
      store<V>(at, (bits & 1) != 0 ? load<V>(at) : hidden);
    }
  }
}

template <class V>
[[gnu::flatten]] static bool may_have_nan(const ConstMatrixRef& matrix, Index rows, Index cols) {
  using T = typename V::Scalar;
  // Without gaps, short rows make one long one.
  if (matrix.row_stride == cols) {
    cols *= rows;
    rows = smaller<Index>(rows, 1);
  }
  // Sums keep any NaN. Infinities of both signs make one too, so the answer may be a false alarm.
  typename V::Vec sums[4] = {};
  for (Index row = 0; row < rows; ++row) {
    const T* first = reinterpret_cast<const T*>(matrix.data) + row * matrix.row_stride;
    Index at = 0;
    for (; at + 4 * V::kLanes <= cols; at += 4 * V::kLanes)
      unrolled<4>([&](int i) { sums[i] += V::load(first + at + i * V::kLanes); });
    typename V::Vec rest{};
    for (; at < cols; at += V::kLanes)
      rest += load_first<V>(first + at, static_cast<int>(smaller<Index>(V::kLanes, cols - at)));
    sums[0] += rest;
  }
  return __builtin_isnan(V::sum(sums[0] + sums[1] + sums[2] + sums[3]));
}

}  // namespace tilemul::cpu::kernels
