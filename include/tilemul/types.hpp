#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tilemul {

using Index = std::int64_t;

inline constexpr Index kMaxSide = (Index{1} << 31) - 1;
inline constexpr Index kMaxBlocksPerSide = Index{1} << 28;
inline constexpr Index kMaxBlockSide = 1024;
inline constexpr int kMaxTiles = 65536;
inline constexpr int kMaxPasses = 4096;

struct Shape {
  Index rows = 0;
  Index cols = 0;

  [[nodiscard]] Shape transposed() const { return {cols, rows}; }
  [[nodiscard]] constexpr Index area() const { return rows * cols; }
  friend bool operator==(Shape, Shape) = default;
};

/// The half-open interval [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;

  [[nodiscard]] constexpr Index size() const { return end - begin; }
  friend constexpr bool operator==(Range, Range) = default;
};

/// No array or view has int8: it is the type of a QuantizedMatrix, and of the plans for one.
/// Products, arithmetic, conversions and files take the complex types, on the CPU.
enum class DType : std::uint8_t {
  float64,
  float32,
  float16,
  bfloat16,
  int8,
  complex128,
  complex64
};

/// The triangle of a sampled product that is kept. Both keep the diagonal.
enum class Keep : std::uint8_t { all, lower, upper };

enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu };

/// IEEE 754 binary16, for storage only.
struct Float16 {
  std::uint16_t bits;
};

/// The upper half of a float, for storage only.
struct BFloat16 {
  std::uint16_t bits;
};

/// These round once, to nearest even.
Float16 to_float16(double value);
BFloat16 to_bfloat16(double value);

float to_float(Float16 value);
float to_float(BFloat16 value);

/// Such as std::complex<float> and std::complex<double>.
template <class T>
concept ComplexElement = requires(T number) {
  number.imag();
  requires std::is_same_v<typename T::value_type, float> ||
      std::is_same_v<typename T::value_type, double>;
};

template <class T, class... Known>
inline constexpr bool kIsOneOf = (std::is_same_v<std::remove_const_t<T>, Known> || ...);

template <class T>
concept Element = ComplexElement<T> || kIsOneOf<T, double, float, Float16, BFloat16>;

template <Element T>
inline constexpr DType kDTypeOf = ComplexElement<T>
                                      ? (sizeof(T) == 16 ? DType::complex128 : DType::complex64)
                                  : sizeof(T) == 8       ? DType::float64
                                  : sizeof(T) == 4       ? DType::float32
                                  : kIsOneOf<T, Float16> ? DType::float16
                                                         : DType::bfloat16;

[[gnu::always_inline]] constexpr Index size_of(DType dtype) {
  // A byte for each type, from the first.
  return Index{0x08'10'01'02'02'04'08} >> 8 * static_cast<int>(dtype) & 0xff;
}

[[gnu::always_inline]] constexpr bool is_complex(DType dtype) { return dtype >= DType::complex128; }

/// That of a complex number's two parts, or else the type itself.
[[gnu::always_inline]] constexpr DType real_type(DType dtype) {
  if (dtype == DType::complex128) return DType::float64;
  return dtype == DType::complex64 ? DType::float32 : dtype;
}

/// The type in which products of `dtype` are summed.
[[gnu::always_inline]] constexpr DType sum_type(DType dtype) {
  return dtype == DType::float64 || is_complex(dtype) ? dtype : DType::float32;
}

std::string_view name(DType dtype);
std::string_view name(Keep keep);
std::string_view name(Activation activation);

/// The inverses of name(). An unknown name is an error that lists the known ones.
DType parse_dtype(std::string_view text);
Keep parse_keep(std::string_view text);
Activation parse_activation(std::string_view text);

}  // namespace tilemul
