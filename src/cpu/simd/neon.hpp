#pragma once

#include <arm_neon.h>

#include "tilemul/types.hpp"

namespace tilemul::cpu::simd {
namespace {

struct F32 {
  using Scalar = float;
  using Vec = float32x4_t;
  static constexpr int kLanes = 4;
  static constexpr int kRegisters = 32;

  static Vec splat(float value) { return vdupq_n_f32(value); }
  static Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }

  static Vec load(const float* source) { return vld1q_f32(source); }
  static Vec load(const Float16* source) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&source->bits)));
  }
  static Vec load(const BFloat16* source) {
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&source->bits), 16));
  }

  static void store(float* target, Vec value) { vst1q_f32(target, value); }
  static void store(Float16* target, Vec value) {
    vst1_u16(&target->bits, vreinterpret_u16_f16(vcvt_f16_f32(value)));
  }
  static void store(BFloat16* target, Vec value) {
    const uint32x4_t bits = vreinterpretq_u32_f32(value);
    const uint32x4_t rounded = bits + 0x7fffU + (bits >> 16 & 1U);
    const uint32x4_t is_number = vceqq_f32(value, value);
    vst1_u16(&target->bits, vshrn_n_u32(vbslq_u32(is_number, rounded, bits | 0x400000U), 16));
  }

  static uint8x16_t permutation(Vec lanes) {
    return vreinterpretq_u8_u32(vcvtq_u32_f32(lanes) * 0x04040404U + 0x03020100U);
  }
  static Vec permute(Vec value, uint8x16_t bytes) {
    return vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(value), bytes));
  }

  static float sum(Vec value) { return vaddvq_f32(value); }
  static Vec zip_low(Vec a, Vec b) { return vzip1q_f32(a, b); }
  static Vec zip_high(Vec a, Vec b) { return vzip2q_f32(a, b); }
};

struct F64 {
  using Scalar = double;
  using Vec = float64x2_t;
  static constexpr int kLanes = 2;
  static constexpr int kRegisters = 32;

  static Vec splat(double value) { return vdupq_n_f64(value); }
  static Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f64(c, a, b); }
  static Vec load(const double* source) { return vld1q_f64(source); }
  static void store(double* target, Vec value) { vst1q_f64(target, value); }

  static uint8x16_t permutation(Vec lanes) {
    return vreinterpretq_u8_u64(vcvtq_u64_f64(lanes) * 0x0808080808080808U + 0x0706050403020100U);
  }
  static Vec permute(Vec value, uint8x16_t bytes) {
    return vreinterpretq_f64_u8(vqtbl1q_u8(vreinterpretq_u8_f64(value), bytes));
  }

  static double sum(Vec value) { return vaddvq_f64(value); }
  static Vec zip_low(Vec a, Vec b) { return vzip1q_f64(a, b); }
  static Vec zip_high(Vec a, Vec b) { return vzip2q_f64(a, b); }
};

}  // namespace
}  // namespace tilemul::cpu::simd
