#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tilemul {

/// The type of sizes, counts and positions.
using Index = std::int64_t;

/// The most rows or columns of a matrix.
inline constexpr Index kMaxSide = (Index{1} << 31) - 1;
/// The most block rows or block columns of a matrix.
inline constexpr Index kMaxBlocksPerSide = Index{1} << 28;
/// The most rows or columns of a block.
inline constexpr Index kMaxBlockSide = 1024;
/// The most tiles of a target or a schedule.
inline constexpr int kMaxTiles = 65536;
/// The most passes that PlanOptions may ask for.
inline constexpr int kMaxPasses = 4096;

/// The rows and columns of a matrix, a block or a grid of blocks.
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

/// The element types. Only a QuantizedMatrix and its plans have int8; no array or view does. The
/// complex types work in products, arithmetic, conversions and files, on the CPU only.
enum class DType : std::uint8_t {
  float64,
  float32,
  float16,
  bfloat16,
  int8,
  complex128,
  complex64
};

/// Which triangle of a matrix is kept, as in a sampled product. `lower` and `upper` both include
/// the diagonal.
enum class Keep : std::uint8_t { all, lower, upper };

/// The function that an Epilogue applies last. `gelu_tanh` is GELU's approximation by tanh.
enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu };

/// IEEE 754 binary16, for storage only.
struct Float16 {
  std::uint16_t bits;
};

/// bfloat16, which is the upper 16 bits of a float, for storage only.
struct BFloat16 {
  std::uint16_t bits;
};

/// Convert to a 16-bit type. They round only once, to nearest with ties to even.
Float16 to_float16(double value);
BFloat16 to_bfloat16(double value);

/// Convert from a 16-bit type, which is exact.
float to_float(Float16 value);
float to_float(BFloat16 value);

/// A complex number of floats or doubles, such as std::complex<float>.
template <class T>
concept ComplexElement = requires(T number) {
  number.imag();
  requires std::is_same_v<typename T::value_type, float> ||
      std::is_same_v<typename T::value_type, double>;
};

/// Whether T, without its const, is one of the types Known.
template <class T, class... Known>
inline constexpr bool kIsOneOf = (std::is_same_v<std::remove_const_t<T>, Known> || ...);

/// A C++ type that views and arrays can hold.
template <class T>
concept Element = ComplexElement<T> || kIsOneOf<T, double, float, Float16, BFloat16>;

/// The DType of the C++ type T.
template <Element T>
inline constexpr DType kDTypeOf = ComplexElement<T>
                                      ? (sizeof(T) == 16 ? DType::complex128 : DType::complex64)
                                  : sizeof(T) == 8       ? DType::float64
                                  : sizeof(T) == 4       ? DType::float32
                                  : kIsOneOf<T, Float16> ? DType::float16
                                                         : DType::bfloat16;

/// The size of one element, in bytes.
[[gnu::always_inline]] constexpr Index size_of(DType dtype) {
  // A table with a byte for each DType, the first type in the lowest byte.
  return Index{0x08'10'01'02'02'04'08} >> 8 * static_cast<int>(dtype) & 0xff;
}

/// Whether the type is complex128 or complex64.
[[gnu::always_inline]] constexpr bool is_complex(DType dtype) { return dtype >= DType::complex128; }

/// The type of a complex number's two parts. A real type is returned as it is.
[[gnu::always_inline]] constexpr DType real_type(DType dtype) {
  if (dtype == DType::complex128) return DType::float64;
  return dtype == DType::complex64 ? DType::float32 : dtype;
}

/// The type in which products of `dtype` are summed.
[[gnu::always_inline]] constexpr DType sum_type(DType dtype) {
  return dtype == DType::float64 || is_complex(dtype) ? dtype : DType::float32;
}

/// The name of an enumerator, such as "float32".
std::string_view name(DType dtype);
std::string_view name(Keep keep);
std::string_view name(Activation activation);

/// The inverses of name(). An unknown name is an error that lists the known ones.
DType parse_dtype(std::string_view text);
Keep parse_keep(std::string_view text);
Activation parse_activation(std::string_view text);

}  // namespace tilemul
