#pragma once

// Converts attention's operands to pairs of bfloat16, with AVX-512.

#include "cpu/primitives.hpp"
#include "cpu/simd/avx512bf16.hpp"
#include "cpu/simd/copy.hpp"

namespace tilemul::cpu::kernels {

using PairVectors = simd::BFloat16Pairs<void>;
inline constexpr Index kPairBytes = sizeof(float);

/// Leaves the nearest bfloat16 in the upper half of each lane; ties round away from zero. The CPU's
/// own conversion takes more steps, and its results would still need a shuffle.
static __m512i rounded(const std::byte* floats) {
  return _mm512_add_epi32(_mm512_loadu_si512(floats), _mm512_set1_epi32(0x8000));
}

[[gnu::flatten]] static void round_columns(const Panel& panel, std::byte* to, Index to_stride) {
  const auto [data, stride, rows, vectors] = panel;
  const __m512i upper_halves = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
  const auto square = [&](const std::byte* from, Index count, std::byte* target) {
    __m512 pairs[kPairSide];
    const auto row = [&](int i) { return i < count ? rounded(from + i * stride) : __m512i{}; };
    unrolled<kPairSide>([&](int i) {
      pairs[i] = _mm512_castsi512_ps(
          _mm512_mask_shuffle_epi8(row(2 * i + 1), 0x3333333333333333, row(2 * i), upper_halves));
    });
    transpose<PairVectors>(pairs);
    unrolled<kPairSide>([&](int i) { store<PairVectors>(target + i * to_stride, pairs[i]); });
  };
  for (Index vector = 0; vector < vectors; ++vector) {
    for (Index row = 0; row < rows; row += 2 * kPairSide) {
      const std::byte* from = data + row * stride + vector * kCacheLine;
      std::byte* target = to + vector * kPairSide * to_stride + row / 2 * kPairBytes;
      // With a constant count, a whole square has no branches.
      if (rows - row >= 2 * kPairSide) {
        square(from, 2 * kPairSide, target);
      } else {
        square(from, rows - row, target);
      }
    }
  }
}

[[gnu::flatten]] static void round_rows(const Panel& panel, std::byte* to, Index to_stride) {
  const auto [data, stride, rows, vectors] = panel;
  const __m512i upper_halves = _mm512_add_epi32(
      _mm512_set1_epi32(0x30001),
      _mm512_mullo_epi32(_mm512_set1_epi32(0x40004),
                         _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)));
  for (Index row = 0; row < rows; ++row) {
    for (Index vector = 0; vector < vectors; vector += 2) {
      const std::byte* from = data + row * stride + vector * kCacheLine;
      const __m512i second = vector + 1 < vectors ? rounded(from + kCacheLine) : __m512i{};
      _mm512_storeu_si512(to + row * to_stride + vector / 2 * kCacheLine,
                          _mm512_permutex2var_epi16(rounded(from), upper_halves, second));
    }
  }
}

[[gnu::flatten]] static void join_rows(const std::byte* const* rows, Index count, Index cols,
                                       const Panel& panel) {
  const auto [data, stride, pairs, vectors] = panel;
  // Unpacking works within quarters of a vector, so each first gets a part of both halves.
  const __m512i dealt = _mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7);
  for (Index col = 0; col < cols; col += 2 * kPairSide) {
    const Index left = cols - col;
    const __mmask32 present = left >= 2 * kPairSide ? ~0U : (1U << left) - 1;
    const auto row = [&](Index i) {
      if (i >= count) return __m512i{};
      return _mm512_permutexvar_epi64(dealt, _mm512_maskz_loadu_epi16(present, rows[i] + 2 * col));
    };
    std::byte* target = data + col * kPairBytes;
    for (Index pair = 0; pair < pairs; ++pair, target += stride) {
      const __m512i even = row(2 * pair);
      const __m512i odd = row(2 * pair + 1);
      _mm512_storeu_si512(target, _mm512_unpacklo_epi16(even, odd));
      if (left > kPairSide)
        _mm512_storeu_si512(target + kCacheLine, _mm512_unpackhi_epi16(even, odd));
    }
  }
}

static constexpr PairKernels pair_kernels(void (*multiply)(const DenseArgs&), void (*release)()) {
  return {multiply, release, pack_pairs<PairVectors>, join_rows, round_columns, round_rows};
}

}  // namespace tilemul::cpu::kernels
