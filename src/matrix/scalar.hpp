#pragma once

// Conversion between element types. Everything here has internal linkage and calls nothing from the
// standard library, because kernel files with other instruction-set flags include it too.

#include <cstdint>

#include "tilemul/types.hpp"

namespace tilemul {

static inline std::uint32_t bits_of(float value) {
  return __builtin_bit_cast(std::uint32_t, value);
}
static inline float float_of(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }

/// Has the layout of std::complex. It multiplies by the textbook formula, as NumPy does, whereas
/// std::complex calls a function to recover infinities.
template <class T>
struct Complex {
  using value_type = T;
  T re;
  T im;

  [[gnu::always_inline]] [[nodiscard]] T imag() const { return im; }

  [[gnu::always_inline]] friend Complex operator+(Complex a, Complex b) {
    return {a.re + b.re, a.im + b.im};
  }
  [[gnu::always_inline]] friend Complex operator-(Complex a, Complex b) {
    return {a.re - b.re, a.im - b.im};
  }
  [[gnu::always_inline]] friend Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  [[gnu::always_inline]] void operator+=(Complex other) { *this = *this + other; }
};

template <class T>
static inline Complex<T> widen(Complex<T> value) {
  return value;
}
static inline double widen(double value) { return value; }
static inline float widen(float value) { return value; }
static inline float widen(BFloat16 value) { return float_of(std::uint32_t{value.bits} << 16); }

static inline float widen(Float16 value) {
  const std::uint32_t sign = std::uint32_t{value.bits & 0x8000U} << 16;
  const std::uint32_t magnitude = value.bits & 0x7fffU;
  if (magnitude >= 0x7c00) return float_of(sign | 0x7f800000U | magnitude << 13);
  if (magnitude < 0x0400) return float_of(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
  return float_of(sign | ((magnitude << 13) + ((127U - 15U) << 23)));
}

static inline Float16 round_to_float16(float value) {
  const std::uint32_t sign = bits_of(value) >> 16 & 0x8000U;
  const std::uint32_t magnitude = bits_of(value) & 0x7fffffffU;
  std::uint32_t result = 0;
  if (magnitude > 0x7f800000U) {
    result = 0x7e00;
  } else if (magnitude >= bits_of(65520.0F)) {
    result = 0x7c00;
  } else if (magnitude < bits_of(0x1p-14F)) {
    // The last place of 0.5 is 2^-24, the spacing of subnormal halves, so the addition rounds.
    result = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
  } else {
    result = (magnitude - ((127U - 15U) << 23) + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
  }
  return {static_cast<std::uint16_t>(sign | result)};
}

static inline BFloat16 round_to_bfloat16(float value) {
  const std::uint32_t bits = bits_of(value);
  const bool is_number = (bits & 0x7fffffffU) <= 0x7f800000U;
  const std::uint32_t rounded = is_number ? bits + 0x7fffU + (bits >> 16 & 1U) : bits | 0x400000U;
  return {static_cast<std::uint16_t>(rounded >> 16)};
}

// A double that is rounded to odd as a float, and then to a half, gives the same result as one
// direct rounding.
static inline float round_to_odd(float value) { return value; }
static inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const bool inexact = nearest < value || nearest > value;
  if (!inexact) return nearest;
  const bool went_outward = __builtin_fabs(nearest) > __builtin_fabs(value);
  return float_of((bits_of(nearest) - (went_outward ? 1U : 0U)) | 1U);
}

/// Converts between any two element types. Converting from complex to real drops the imaginary
/// part.
template <class To, class From>
static inline To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (ComplexElement<To>) {
    using Part = typename To::value_type;
    if constexpr (ComplexElement<From>) return {convert<Part>(value.re), convert<Part>(value.im)};
    return {convert<Part>(value), 0};
  } else if constexpr (ComplexElement<From>) {
    return convert<To>(value.re);
  } else if constexpr (std::is_same_v<To, Float16>) {
    return round_to_float16(round_to_odd(widen(value)));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return round_to_bfloat16(round_to_odd(widen(value)));
  } else {
    return static_cast<To>(widen(value));
  }
}

template <class T>
static inline bool is_zero(T value) {
  if constexpr (ComplexElement<T>)
    return value.re == 0 && value.im == 0;
  else
    return widen(value) == 0;
}

template <class T>
static inline bool is_nan(T value) {
  if constexpr (ComplexElement<T>)
    return is_nan(value.re) || is_nan(value.im);
  else
    return __builtin_isnan(widen(value));
}

/// Calls `function` with a value of the real type that `dtype` names.
template <class Function>
static inline decltype(auto) visit_dtype(DType dtype, const Function& function) {
  if (dtype == DType::float32) return function(float{});
  if (dtype == DType::float64) return function(double{});
  if (dtype == DType::float16) return function(Float16{});
  return function(BFloat16{});
}

/// The same for real and complex types.
template <class Function>
static inline decltype(auto) visit_any_dtype(DType dtype, const Function& function) {
  if (dtype == DType::complex128) return function(Complex<double>{});
  if (dtype == DType::complex64) return function(Complex<float>{});
  return visit_dtype(dtype, function);
}

}  // namespace tilemul
