#pragma once

#include "cpu/simd/avx512.hpp"

namespace tilemul::cpu::simd {
namespace {

/// Operands hold two consecutive steps of the sum in each 32-bit lane, and sums are floats.
/// `Instruction` supplies the dot product, which plain AVX-512 lacks.
template <class Instruction>
struct BFloat16Pairs : F32 {
  static Vec fma(Vec a, Vec b, Vec c) { return Instruction::add_products(c, a, b); }

  /// Loads the first `count` elements of two rows as pairs. A null `odd` counts as a row of zeros.
  static Vec load_pairs(const BFloat16* even, const BFloat16* odd, int count) {
    const auto widened = [&](const BFloat16* row) {
      return _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first(count), row));
    };
    if (odd == nullptr) return _mm512_castsi512_ps(widened(even));
    return _mm512_castsi512_ps(_mm512_or_si512(widened(even), _mm512_slli_epi32(widened(odd), 16)));
  }
};

#ifdef __AVX512BF16__
struct Dot {
  static __m512 add_products(__m512 sums, __m512 a, __m512 b) {
    return _mm512_dpbf16_ps(sums, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
  }
};
#endif

}  // namespace
}  // namespace tilemul::cpu::simd
