#pragma once

#include <immintrin.h>

#include "tilemul/types.hpp"

namespace tilemul::cpu::simd {
namespace {

struct F32 {
  using Scalar = float;
  using Vec = __m256;
  static constexpr int kLanes = 8;
  static constexpr int kRegisters = 16;

  static Vec splat(float value) { return _mm256_set1_ps(value); }
  static Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
  static Vec pinned(Vec value) {
    asm volatile("" : "+x"(value));
    return value;
  }

  static Vec load(const float* source) { return _mm256_loadu_ps(source); }
  static Vec load(const Float16* source) { return _mm256_cvtph_ps(load_halves(source)); }
  static Vec load(const BFloat16* source) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_halves(source)), 16));
  }

  static void store(float* target, Vec value) { _mm256_storeu_ps(target, value); }
  static void store(Float16* target, Vec value) {
    store_halves(target, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
  static void store(BFloat16* target, Vec value) {
    const __m256i bits = _mm256_castps_si256(value);
    const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    const __m256i rounded =
        _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
    const __m256i quiet = _mm256_or_si256(bits, _mm256_set1_epi32(0x400000));
    const __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(value, value, _CMP_UNORD_Q));
    const __m256i halves = _mm256_srli_epi32(_mm256_blendv_epi8(rounded, quiet, is_nan), 16);
    store_halves(target, _mm_packus_epi32(_mm256_castsi256_si128(halves),
                                          _mm256_extracti128_si256(halves, 1)));
  }

  static Vec load_first(const float* source, int count) {
    return _mm256_maskload_ps(source, first(count));
  }

  static __m256i permutation(Vec lanes) { return _mm256_cvtps_epi32(lanes); }
  static Vec permute(Vec value, __m256i lanes) { return _mm256_permutevar8x32_ps(value, lanes); }

  static float sum(Vec value) {
    const __m128 four = _mm256_castps256_ps128(value) + _mm256_extractf128_ps(value, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
  }

  // These zips work within each 128-bit half.
  static Vec zip_low(Vec a, Vec b) { return _mm256_unpacklo_ps(a, b); }
  static Vec zip_high(Vec a, Vec b) { return _mm256_unpackhi_ps(a, b); }
  static Vec low_halves(Vec a, Vec b) { return _mm256_permute2f128_ps(a, b, 0x20); }
  static Vec high_halves(Vec a, Vec b) { return _mm256_permute2f128_ps(a, b, 0x31); }

 private:
  static __m256i first(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
  static __m128i load_halves(const void* source) {
    return _mm_loadu_si128(static_cast<const __m128i*>(source));
  }
  static void store_halves(void* target, __m128i halves) {
    _mm_storeu_si128(static_cast<__m128i*>(target), halves);
  }
};

struct F64 {
  using Scalar = double;
  using Vec = __m256d;
  static constexpr int kLanes = 4;
  static constexpr int kRegisters = 16;

  static Vec splat(double value) { return _mm256_set1_pd(value); }
  static Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_pd(a, b, c); }
  static Vec pinned(Vec value) {
    asm volatile("" : "+x"(value));
    return value;
  }
  static Vec load(const double* source) { return _mm256_loadu_pd(source); }
  static void store(double* target, Vec value) { _mm256_storeu_pd(target, value); }

  static Vec load_first(const double* source, int count) {
    return _mm256_maskload_pd(
        source, _mm256_cmpgt_epi64(_mm256_set1_epi64x(count), _mm256_setr_epi64x(0, 1, 2, 3)));
  }

  // Only 32-bit lanes can be permuted freely, so each double moves as its two halves.
  static __m256i permutation(Vec lanes) {
    const __m256i low = _mm256_cvtepi32_epi64(_mm256_cvtpd_epi32(lanes + lanes));
    return low | (low + 1) << 32;
  }
  static Vec permute(Vec value, __m256i halves) {
    return _mm256_castps_pd(_mm256_permutevar8x32_ps(_mm256_castpd_ps(value), halves));
  }

  static double sum(Vec value) {
    const __m128d two = _mm256_castpd256_pd128(value) + _mm256_extractf128_pd(value, 1);
    return two[0] + two[1];
  }

  static Vec zip_low(Vec a, Vec b) { return _mm256_unpacklo_pd(a, b); }
  static Vec zip_high(Vec a, Vec b) { return _mm256_unpackhi_pd(a, b); }
  static Vec low_halves(Vec a, Vec b) { return _mm256_permute2f128_pd(a, b, 0x20); }
  static Vec high_halves(Vec a, Vec b) { return _mm256_permute2f128_pd(a, b, 0x31); }
};

}  // namespace
}  // namespace tilemul::cpu::simd
