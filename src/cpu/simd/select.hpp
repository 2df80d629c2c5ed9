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
  using Vec = VectorOf<Lane, sizeof(typename V::Vec)>;
  static constexpr int kBits = 8 * sizeof(Lane);
};

/// Calls body(first element, lanes, which lanes are present) for up to 64 elements.
template <class V, class Body>
static void for_each_vector(Word present, int count, const Body& body) {
  using Bits = LaneBits<V>;
  typename Bits::Vec own{};
  unrolled<V::kLanes>([&](int i) { own[i] = 1U << i; });
  const auto lanes_at = [&](int at) {
    return (own & static_cast<typename Bits::Lane>(present >> at)) != 0;
  };
  int at = 0;
  for (; at + V::kLanes <= count; at += V::kLanes) body(at, V::kLanes, lanes_at(at));
  if (at < count) body(at, count - at, lanes_at(at));
}

template <class V>
[[gnu::flatten]] static void fill_absent(std::byte* elements, Word present, int count,
                                         double value) {
  auto* first = reinterpret_cast<typename V::Scalar*>(elements);
  const typename V::Vec filler = V::splat(static_cast<typename V::Scalar>(value));
  for_each_vector<V>(present, count, [&](int at, int lanes, auto is_present) {
    store_first<V>(first + at, is_present ? load_first<V>(first + at, lanes) : filler, lanes);
  });
}

template <class T, auto kFillAbsent>
[[gnu::flatten]] static void clear_absent(const MaskedBlocks& blocks, std::byte* packed) {
  const Masks masks = blocks.masks;
  for (Index i = 0; i < blocks.count; ++i) {
    const BlockMask mask = masks[blocks.places[i]];
    for (Index first = 0; !mask.is_whole() && first < masks.area; first += kWordBits) {
      const Index count = smaller(kWordBits, masks.area - first);
      kFillAbsent(packed + (i * masks.area + first) * Index{sizeof(T)}, mask.run(first, count),
                  static_cast<int>(count), 0);
    }
  }
}

template <class V>
[[gnu::flatten]] static bool absent_are_zero(const std::byte* values, const MaskedRun* runs,
                                             Index count) {
  using Bits = typename LaneBits<V>::Vec;
  using Lane = typename LaneBits<V>::Lane;
  Bits own{};
  unrolled<V::kLanes>([&](int i) { own[i] = 1U << i; });
  Bits found{};
  for (const MaskedRun* run = runs; run < runs + count; ++run) {
    const auto* first = reinterpret_cast<const typename V::Scalar*>(values) + run->first;
    unrolled<kWordBits / V::kLanes>([&](int i) {
      // One broadcast serves all vectors whose bits fit a lane.
      const int shift = i * V::kLanes % LaneBits<V>::kBits;
      const auto present = static_cast<Lane>(run->present >> (i * V::kLanes - shift));
      const auto loaded = __builtin_bit_cast(Bits, V::load(first + i * V::kLanes));
      found |= (own << shift & present) == 0 ? loaded : Bits{};
    });
  }
  Lane any = 0;
  unrolled<V::kLanes>([&](int i) { any |= found[i] << 1; });
  return any == 0;
}

/// Each lane holds the bits of its own column, so the bits need no transposing.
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
[[gnu::flatten]] static bool may_be_non_finite(const ConstMatrixRef& matrix, Index rows,
                                               Index cols) {
  using T = typename V::Scalar;
  // Rows without gaps between them are treated as one long row.
  if (matrix.row_stride == cols) {
    cols *= rows;
    rows = smaller<Index>(rows, 1);
  }
  // A NaN or an infinity makes the sum non-finite. A sum that overflows is only a false alarm.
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
  return !__builtin_isfinite(V::sum(sums[0] + sums[1] + sums[2] + sums[3]));
}

}  // namespace tilemul::cpu::kernels
