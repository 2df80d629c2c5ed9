#pragma once

#include <cstdint>

#include "cpu/simd/vectors.hpp"

namespace tilemul::cpu::kernels {

/// Highest coefficient first.
template <class V, int kCount>
static typename V::Vec polynomial(typename V::Vec x,
                                  const typename V::Scalar (&coefficients)[kCount]) {
  typename V::Vec value = V::splat(coefficients[0]);
  unrolled<kCount - 1>([&](int i) { value = V::fma(value, x, V::splat(coefficients[i + 1])); });
  return value;
}

template <class T>
struct ExpConstants;

template <>
struct ExpConstants<float> {
  using Bits = std::uint32_t;
  static constexpr int kFractionBits = 23;
  static constexpr float kLowest = -87;
  // Adding 1.5·2^23 leaves the nearest integer in the low bits; the 127 is the exponent's bias.
  static constexpr float kShifter = 0x1.8p23F + 127;
  // ln 2 in two parts, the first with few enough bits that its product is exact.
  static constexpr float kLn2High = 0.693115234375F;
  static constexpr float kLn2Low = 3.19461849e-5F;
  // A least-squares fit on ±ln(2)/2.
  static constexpr float kSeries[] = {0.00138294116F, 0.0083747778F, 0.0416683585F, 0.166664208F,
                                      0.499999915F,   1.0F,          1.0F};
};

template <>
struct ExpConstants<double> {
  using Bits = std::uint64_t;
  static constexpr int kFractionBits = 52;
  static constexpr double kLowest = -708;
  static constexpr double kShifter = 0x1.8p52 + 1023;
  static constexpr double kLn2High = 0x1.62e42feep-1;
  static constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  // Taylor's, whose next term is below 5e-18.
  static constexpr double kSeries[] = {1.0 / 6227020800,
                                       1.0 / 479001600,
                                       1.0 / 39916800,
                                       1.0 / 3628800,
                                       1.0 / 362880,
                                       1.0 / 40320,
                                       1.0 / 5040,
                                       1.0 / 720,
                                       1.0 / 120,
                                       1.0 / 24,
                                       1.0 / 6,
                                       0.5,
                                       1,
                                       1};
};

/// e^x for x ≤ 0, within 2 units in the last place. It is zero where it would be subnormal.
template <class V>
static typename V::Vec exp_of_negative(typename V::Vec x) {
  using Vec = typename V::Vec;
  using Constants = ExpConstants<typename V::Scalar>;
  using Bits [[gnu::vector_size(sizeof(Vec))]] = typename Constants::Bits;
  const Vec shifter = V::splat(Constants::kShifter);
  const Vec lowest = V::splat(Constants::kLowest);
  const Vec clamped = lowest > x ? lowest : x;
  const Vec shifted =
      V::fma(clamped, V::splat(1 / (Constants::kLn2High + Constants::kLn2Low)), shifter);
  const Vec power = shifted - shifter;
  const Vec rest = V::fma(power, V::splat(-Constants::kLn2Low),
                          V::fma(power, V::splat(-Constants::kLn2High), clamped));
  const auto scale =
      __builtin_bit_cast(Vec, __builtin_bit_cast(Bits, shifted) << Constants::kFractionBits);
  return x < lowest ? Vec{} : polynomial<V>(rest, Constants::kSeries) * scale;
}

}  // namespace tilemul::cpu::kernels
