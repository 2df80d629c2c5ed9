#pragma once

// Independent multiply-adds in registers, for measuring the CPU's peak rate.

#include "cpu/simd/vectors.hpp"

namespace tilemul::cpu::kernels {

template <class V>
[[gnu::flatten]] static double spin(Index rounds) {
  using Vec = typename V::Vec;
  // All registers but the operands' are independent chains, more than any pipeline needs.
  constexpr int kChains = V::kRegisters - 4;
  // Volatile, so that the compiler can neither fold the loop nor drop it.
  volatile typename V::Scalar opaque = 0;
  const Vec factor = V::splat(opaque);
  Vec chains[kChains];
  unrolled<kChains>([&](int i) { chains[i] = V::splat(opaque); });
  for (Index round = 0; round < rounds; ++round) {
    unrolled<kChains>([&](int i) { chains[i] = V::fma(chains[i], factor, chains[i]); });
  }
  unrolled<kChains>([&](int i) { opaque = V::sum(chains[i]); });
  return static_cast<double>(rounds) * kChains * V::kLanes;
}

}  // namespace tilemul::cpu::kernels
