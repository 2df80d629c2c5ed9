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
  // The Taylor series. The first term that is left out is below 5e-18.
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

/// Splits x into n·ln 2 + rest, for x up to 80. An x below kLowest counts as kLowest.
template <class V>
struct Reduced {
  using Vec = typename V::Vec;
  using Constants = ExpConstants<typename V::Scalar>;

  explicit Reduced(Vec x) {
    using Bits [[gnu::vector_size(sizeof(Vec))]] = typename Constants::Bits;
    const Vec shifter = V::splat(Constants::kShifter);
    const Vec lowest = V::splat(Constants::kLowest);
    const Vec clamped = lowest > x ? lowest : x;
    const Vec shifted =
        V::fma(clamped, V::splat(1 / (Constants::kLn2High + Constants::kLn2Low)), shifter);
    const Vec power = shifted - shifter;
    rest = V::fma(power, V::splat(-Constants::kLn2Low),
                  V::fma(power, V::splat(-Constants::kLn2High), clamped));
    two_to_n =
        __builtin_bit_cast(Vec, __builtin_bit_cast(Bits, shifted) << Constants::kFractionBits);
  }

  Vec rest;
  Vec two_to_n;
};

/// e^x for x that is negative or small, within 2 units in the last place. It is zero where it would
/// be subnormal.
template <class V>
static typename V::Vec exp_of_negative(typename V::Vec x) {
  using Constants = ExpConstants<typename V::Scalar>;
  const Reduced<V> reduced(x);
  return x < V::splat(Constants::kLowest)
             ? typename V::Vec{}
             : polynomial<V>(reduced.rest, Constants::kSeries) * reduced.two_to_n;
}

/// e^(x·scale), where x·scale is negative or at most a few units. Where that saves instructions,
/// the exponent is rounded once more, which shows only in results far from 1.
template <class V>
static typename V::Vec exp_of_scaled(typename V::Vec x, double scale) {
  if constexpr (requires { V::fraction(x); }) {
    // A minimax fit of 2^x from 0 to 1, within 9e-8.
    constexpr float kSeries[] = {0.00186714169F, 0.00901700556F, 0.0557999313F,
                                 0.240164444F,   0.693151295F,   1.0F};
    const typename V::Vec power = x * static_cast<float>(scale * 1.4426950408889634);
    return V::scaled_unless_negligible(polynomial<V>(V::fraction(power), kSeries), power);
  } else {
    return exp_of_negative<V>(x * static_cast<typename V::Scalar>(scale));
  }
}

/// The relative error is small even near zero.
template <class V>
static typename V::Vec hyperbolic_tangent(typename V::Vec x) {
  using Vec = typename V::Vec;
  constexpr auto& kSeries = ExpConstants<typename V::Scalar>::kSeries;
  const Reduced<V> reduced(-2 * (x < 0 ? -x : x));
  // Without its last term, the series is that of (e^rest − 1) / rest.
  Vec series = V::splat(kSeries[0]);
  unrolled<sizeof kSeries / sizeof kSeries[0] - 2>(
      [&](int i) { series = V::fma(series, reduced.rest, V::splat(kSeries[i + 1])); });
  const Vec below_one = V::fma(series * reduced.rest, reduced.two_to_n, reduced.two_to_n - 1);
  const Vec negative = below_one / (below_one + 2);
  return x < 0 ? negative : -negative;
}

}  // namespace tilemul::cpu::kernels
