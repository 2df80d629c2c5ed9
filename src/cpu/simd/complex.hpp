#pragma once

#include "cpu/simd/vectors.hpp"
#include "matrix/scalar.hpp"

namespace tilemul::cpu::kernels {

/// A wrapper for complex numbers, on the vectors of the real wrapper V. Numbers stay interleaved as
/// in memory, so one lane here is two of V's. A product is two multiply-adds:
///
///     (a + ib)(x + iy)  =  [a, b]·[x, x]  +  [b, a]·[−y, y]
template <class V>
struct ComplexOf {
  using Part = typename V::Scalar;
  using Scalar = Complex<Part>;
  using Vec = typename V::Vec;
  static constexpr int kLanes = V::kLanes / 2;
  static constexpr int kRegisters = V::kRegisters;
  /// Besides its sums, a tile holds each vector of the panel both plain and swapped, and two
  /// broadcasts. That takes 4·4 + 8 + 2 of 32 registers, or 2·3 + 6 + 2 of 16.
  static constexpr int kTallestTile = kRegisters / 8;
  static constexpr int kWidestTile = kRegisters == 32 ? 4 : 3;

  struct Factor {
    Vec same;
    Vec crossed;
  };

  static Factor splat(Scalar value) { return {V::splat(value.re), V::splat(value.im) * signs()}; }

  static Vec fma(Vec a, const Factor& b, Vec c) {
    return V::fma(shuffled<1, 1>(a, Order{}), b.crossed, V::fma(a, b.same, c));
  }
  static Vec fma(Vec a, Vec b, Vec c) {
    return fma(a, {shuffled<0, 0>(b, Order{}), shuffled<0, 1>(b, Order{}) * signs()}, c);
  }

  static Vec load(const Scalar* source) { return V::load(&source->re); }
  static void store(Scalar* target, Vec value) { V::store(&target->re, value); }
  static Vec load_first(const Scalar* source, int count) {
    return kernels::load_first<V>(&source->re, 2 * count);
  }
  static void store_first(Scalar* target, Vec value, int count) {
    kernels::store_first<V>(&target->re, value, 2 * count);
  }

  static Scalar sum(Vec value) {
    using Pair = VectorOf<Part, sizeof(Scalar)>;
    Pair total{value[0], value[1]};
    unrolled<kLanes - 1>([&](int i) { total += Pair{value[2 * i + 2], value[2 * i + 3]}; });
    return {total[0], total[1]};
  }

 private:
  using Order = std::make_integer_sequence<int, V::kLanes>;

  /// Within each number, part p comes from part (p & kKept) ^ kFlipped.
  template <int kKept, int kFlipped, int... kLane>
  static Vec shuffled(Vec value, std::integer_sequence<int, kLane...> /*order*/) {
    return __builtin_shufflevector(value, value, (kLane & (~1 | kKept)) ^ kFlipped...);
  }

  static Vec signs() {
    return []<int... kLane>(std::integer_sequence<int, kLane...>) {
      return Vec{Part{kLane % 2 * 2 - 1}...};
    }
    (Order{});
  }
};

}  // namespace tilemul::cpu::kernels
