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
enum class DType : std::uint8_t { float64, float32, float16, bfloat16, int8 };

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

template <class T>
concept Element = std::is_same_v < std::remove_const_t<T>,
double > || std::is_same_v<std::remove_const_t<T>, float> ||
    std::is_same_v<std::remove_const_t<T>, Float16> ||
    std::is_same_v<std::remove_const_t<T>, BFloat16>;

template <Element T>
inline constexpr DType kDTypeOf = sizeof(T) == 8                           ? DType::float64
                                  : sizeof(T) == 4                         ? DType::float32
                                  : std::is_same_v<const T, const Float16> ? DType::float16
                                                                           : DType::bfloat16;

constexpr Index size_of(DType dtype) {
  if (dtype == DType::float64) return 8;
  if (dtype == DType::int8) return 1;
  return dtype == DType::float32 ? 4 : 2;
}

/// The type in which products of `dtype` are summed.
constexpr DType sum_type(DType dtype) {
  return dtype == DType::float64 ? DType::float64 : DType::float32;
}

std::string_view name(DType dtype);
std::string_view name(Keep keep);
std::string_view name(Activation activation);

/// The inverses of name(). An unknown name is an error that lists the known ones.
DType parse_dtype(std::string_view text);
Keep parse_keep(std::string_view text);
Activation parse_activation(std::string_view text);

}  // namespace tilemul
