#pragma once

#include "cpu/kernels/vectors.hpp"

namespace tilemul::cpu::kernels {

/// A kRows × kVectors tile of sums that lives in registers.
template <class V, int kRows, int kVectors>
struct RegisterTile {
  using Vec = typename V::Vec;
  static constexpr Index kRowBytes = kVectors * sizeof(Vec);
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

  /// Adds the outer product of a strided column and the vectors row(0) … row(kVectors − 1).
  /// Unrolled steps that use every register must be pinned, or the compiler mingles and spills
  /// them.
  template <bool kPinned = false, class Row>
  void add(const std::byte* column, Index stride, const Row& row) {
    const auto pin = [](Vec value) {
      if constexpr (kPinned) return V::pinned(value);
      return value;
    };
    Vec dense[kVectors];
    unrolled<kVectors>([&](int v) { dense[v] = pin(load<V>(row(v))); });
    // Hidden from the compiler, which would otherwise keep an offset for each row, and spill them.
    const std::byte* lower = column + 4 * stride;
    if constexpr (kRows > 5) asm("" : "+r"(lower));
    unrolled<kRows>([&](int i) {
      const Vec element = load_splat<V>((i < 4 ? column : lower) + i % 4 * stride);
      unrolled<kVectors>([&](int v) { sums[i][v] = pin(V::fma(dense[v], element, sums[i][v])); });
    });
  }

  template <class Body>
  static void each(const Body& body) {
    unrolled<kRows>([&](int i) { unrolled<kVectors>([&](int v) { body(i, v); }); });
  }
};

}  // namespace tilemul::cpu::kernels
