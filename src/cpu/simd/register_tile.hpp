#pragma once

#include "cpu/simd/vectors.hpp"

namespace tilemul::cpu::kernels {

/// A kRows × kVectors tile of sums that lives in registers.
template <class V, int kRows, int kVectors>
struct RegisterTile {
  using Vec = typename V::Vec;
  static constexpr Index kRowBytes = kVectors * sizeof(Vec);
  /// A wide tile has no room for a row of the dense operand, and holds the broadcasts instead.
  static constexpr bool kIsWide = kRows * kVectors + kVectors + 1 > V::kRegisters;
  Vec sums[kRows][kVectors];

  void clear() {
    each([&](int i, int v) { sums[i][v] = Vec{}; });
  }
  void start(const std::byte* from, bool accumulate, Index stride = kRowBytes) {
    if (!accumulate) return clear();
    each([&](int i, int v) { sums[i][v] = load<V>(from + i * stride + v * sizeof(Vec)); });
  }
  void finish(std::byte* to, Index stride = kRowBytes) const {
    each([&](int i, int v) { store<V>(to + i * stride + v * sizeof(Vec), sums[i][v]); });
  }

  /// Adds the outer product of a strided column and the vectors row(0) … row(kVectors − 1). Set
  /// kPinned for unrolled steps that use every register, or the compiler interleaves the steps and
  /// spills.
  template <bool kPinned = false, class Row>
  void add(const std::byte* column, Index stride, const Row& row) {
    if constexpr (kIsWide) {
      decltype(load_splat<V>(column)) elements[kRows];
      unrolled<kRows>([&](int i) { elements[i] = load_splat<V>(column + i * stride); });
      unrolled<kVectors>([&](int v) {
        // Pinned, or the compiler would load it again for each row.
        const Vec dense = pin<(kRows > 1)>(load<V>(row(v)));
        unrolled<kRows>([&](int i) { sums[i][v] = V::fma(dense, elements[i], sums[i][v]); });
      });
    } else {
      Vec dense[kVectors];
      unrolled<kVectors>([&](int v) { dense[v] = pin<kPinned>(load<V>(row(v))); });
      // Hidden from the compiler, which would otherwise keep and spill an offset for each row.
      const std::byte* lower = column + 4 * stride;
      if constexpr (kRows > 5) asm("" : "+r"(lower));
      unrolled<kRows>([&](int i) {
        const auto element = load_splat<V>((i < 4 ? column : lower) + i % 4 * stride);
        unrolled<kVectors>(
            [&](int v) { sums[i][v] = pin<kPinned>(V::fma(dense[v], element, sums[i][v])); });
      });
    }
  }

  template <bool kPinned>
  static Vec pin(Vec value) {
    if constexpr (kPinned && requires { V::pinned(value); }) return V::pinned(value);
    return value;
  }

  template <class Body>
  static void each(const Body& body) {
    unrolled<kRows>([&](int i) { unrolled<kVectors>([&](int v) { body(i, v); }); });
  }
};

}  // namespace tilemul::cpu::kernels
