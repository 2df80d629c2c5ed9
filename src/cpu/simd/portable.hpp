#pragma once

// A *wrapper* names an instruction set's vector type, and the few operations that have no operator.
// Wrappers have internal linkage, and so does every template that is instantiated with one. The
// linker therefore never hands one file a function that was compiled with another file's
// instruction-set flags.
//
// Optional members:
// - load_first and store_first, for which vectors.hpp has fallbacks.
// - stream, a store that bypasses the caches, if a vector is a whole cache line.
// - pinned, which forces a value into a register at that point. It enables the kernel spmm_groups.
// - fraction and scaled_unless_negligible, which give attention a shorter exponential.
// - low_halves and high_halves, which are required if the zips stay within the halves of a vector.

#include "matrix/scalar.hpp"

namespace tilemul::cpu::simd {
namespace {

/// The compiler's generic 128-bit vectors.
template <class T, class Vector>
struct Portable {
  using Scalar = T;
  using Vec = Vector;
  static constexpr int kLanes = sizeof(Vec) / sizeof(T);
  static constexpr int kRegisters = 16;

  static Vec splat(T value) { return value - Vec{}; }
  static Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }

  static Vec load(const T* source) {
    Vec value;
    __builtin_memcpy(&value, source, sizeof value);
    return value;
  }
  static void store(T* target, Vec value) { __builtin_memcpy(target, &value, sizeof value); }

  template <class From>
  static Vec load(const From* source) {
    Vec value{};
    for (int i = 0; i < kLanes; ++i) value[i] = widen(source[i]);
    return value;
  }

  template <class To>
  static void store(To* target, Vec value) {
    for (int i = 0; i < kLanes; ++i) target[i] = convert<To>(T{value[i]});
  }

  /// Lane i of permute(value, permutation(lanes)) is lane lanes[i] of the value.
  struct Permutation {
    int lanes[kLanes];
  };
  static Permutation permutation(Vec lanes) {
    Permutation result{};
    for (int i = 0; i < kLanes; ++i) result.lanes[i] = static_cast<int>(lanes[i]);
    return result;
  }
  static Vec permute(Vec value, const Permutation& order) {
    Vec result{};
    for (int i = 0; i < kLanes; ++i) result[i] = value[order.lanes[i]];
    return result;
  }

  static T sum(Vec value) {
    if constexpr (kLanes == 4) return (value[0] + value[2]) + (value[1] + value[3]);
    return value[0] + value[1];
  }

  /// Interleaves the lanes of the first halves of a and b, or of their second halves.
  static Vec zip_low(Vec a, Vec b) { return zip(a, b, 0); }
  static Vec zip_high(Vec a, Vec b) { return zip(a, b, kLanes / 2); }

 private:
  static Vec zip(Vec a, Vec b, int first) {
    Vec zipped{};
    for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = a[first + i];
      zipped[2 * i + 1] = b[first + i];
    }
    return zipped;
  }
};

using Float4 = float __attribute__((vector_size(16)));
using Double2 = double __attribute__((vector_size(16)));
using F32 = Portable<float, Float4>;
using F64 = Portable<double, Double2>;

}  // namespace
}  // namespace tilemul::cpu::simd
