#pragma once

// GCC 12 warns about the deliberately undefined vectors in its own header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "tilemul/types.hpp"

namespace tilemul::cpu::simd {
namespace {

struct F32 {
  using Scalar = float;
  using Vec = __m512;
  static constexpr int kLanes = 16;
  static constexpr int kRegisters = 32;

  static Vec splat(float value) { return _mm512_set1_ps(value); }
  static Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }

  static Vec load(const float* source) { return _mm512_loadu_ps(source); }
  template <class Half>
  static Vec load(const Half* source) {
    return from_halves(Half{}, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)));
  }

  static void stream(float* target, Vec value) { _mm512_stream_ps(target, value); }
  static void store(float* target, Vec value) { _mm512_storeu_ps(target, value); }
  template <class Half>
  static void store(Half* target, Vec value) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(target), to_halves(Half{}, value));
  }

  static Vec load_first(const float* source, int count) {
    return _mm512_maskz_loadu_ps(first(count), source);
  }
  template <class Half>
  static Vec load_first(const Half* source, int count) {
    return from_halves(Half{}, _mm256_maskz_loadu_epi16(first(count), source));
  }

  static void store_first(float* target, Vec value, int count) {
    _mm512_mask_storeu_ps(target, first(count), value);
  }
  template <class Half>
  static void store_first(Half* target, Vec value, int count) {
    _mm256_mask_storeu_epi16(target, first(count), to_halves(Half{}, value));
  }

  static __m512i permutation(Vec lanes) { return _mm512_cvtps_epi32(lanes); }
  static Vec permute(Vec value, __m512i lanes) { return _mm512_permutexvar_ps(lanes, value); }

  static float sum(Vec value) { return _mm512_reduce_add_ps(value); }

  static Vec fraction(Vec x) {
    return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  }
  /// value·2^⌊power⌋, or zero where the result could be subnormal, since subnormals are slow.
  static Vec scaled_unless_negligible(Vec value, Vec power) {
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(power, splat(-126), _CMP_NLT_UQ), value,
                                  power);
  }

  static Vec zip_low(Vec a, Vec b) {
    return _mm512_permutex2var_ps(
        a, _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23), b);
  }
  static Vec zip_high(Vec a, Vec b) {
    return _mm512_permutex2var_ps(
        a, _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31), b);
  }

  static __mmask16 first(int count) { return static_cast<__mmask16>((1U << count) - 1); }

 private:
  static Vec from_halves(Float16 /*type*/, __m256i halves) { return _mm512_cvtph_ps(halves); }
  static Vec from_halves(BFloat16 /*type*/, __m256i halves) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16));
  }

  static __m256i to_halves(Float16 /*type*/, Vec value) {
    return _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
  }
  // Rounds with integer arithmetic, since the CPU's own conversion would flush subnormals to zero.
  static __m256i to_halves(BFloat16 /*type*/, Vec value) {
    const __m512i bits = _mm512_castps_si512(value);
    const __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 16), _mm512_set1_epi32(1));
    const __m512i rounded =
        _mm512_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff)), odd);
    const __m512i quieted = _mm512_mask_or_epi32(
        rounded, _mm512_cmp_ps_mask(value, value, _CMP_UNORD_Q), bits, _mm512_set1_epi32(0x400000));
    return _mm512_cvtepi32_epi16(_mm512_srli_epi32(quieted, 16));
  }
};

struct F64 {
  using Scalar = double;
  using Vec = __m512d;
  static constexpr int kLanes = 8;
  static constexpr int kRegisters = 32;

  static Vec splat(double value) { return _mm512_set1_pd(value); }
  static Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_pd(a, b, c); }
  static Vec load(const double* source) { return _mm512_loadu_pd(source); }
  static void stream(double* target, Vec value) { _mm512_stream_pd(target, value); }
  static void store(double* target, Vec value) { _mm512_storeu_pd(target, value); }

  static Vec load_first(const double* source, int count) {
    return _mm512_maskz_loadu_pd(first(count), source);
  }
  static void store_first(double* target, Vec value, int count) {
    _mm512_mask_storeu_pd(target, first(count), value);
  }

  static __m512i permutation(Vec lanes) { return _mm512_cvtpd_epi64(lanes); }
  static Vec permute(Vec value, __m512i lanes) { return _mm512_permutexvar_pd(lanes, value); }

  static double sum(Vec value) { return _mm512_reduce_add_pd(value); }

  static Vec zip_low(Vec a, Vec b) {
    return _mm512_permutex2var_pd(a, _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11), b);
  }
  static Vec zip_high(Vec a, Vec b) {
    return _mm512_permutex2var_pd(a, _mm512_setr_epi64(4, 12, 5, 13, 6, 14, 7, 15), b);
  }

 private:
  static __mmask8 first(int count) { return static_cast<__mmask8>((1U << count) - 1); }
};

}  // namespace
}  // namespace tilemul::cpu::simd
