#pragma once

#include "cpu/kernels/copy.hpp"
#include "cpu/kernels/dense.hpp"
#include "cpu/kernels/finish.hpp"
#include "cpu/kernels/panel.hpp"
#include "cpu/kernels/sampled.hpp"
#include "cpu/kernels/softmax.hpp"
#include "cpu/kernels/vector.hpp"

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

template <class V>
static constexpr Arithmetic make_arithmetic() {
  return {multiply_panel<V>, sample_strips<V>, sample_columns<V>, spin<V>};
}

template <class V>
static constexpr SumKernels make_sum_kernels() {
  return {make_arithmetic<V>(), multiply_vector<V>,       finish<V>, stream<V>,
          multiply_dense<V>,    make_softmax_kernels<V>()};
}

template <class F32, class F64>
static constexpr Kernels make_table() {
  return {.vector_bytes = sizeof(typename F32::Vec),
          .vector_registers = F32::kRegisters,
          .copy = copy<F32, F64>,
          .gather = gather<F32, F64>,
          .float32 = make_sum_kernels<F32>(),
          .float64 = make_sum_kernels<F64>()};
}

template <class V>
static constexpr PairKernels make_pair_table(Isa needs) {
  return {needs, make_arithmetic<V>(), pack_pairs<V>};
}

}  // namespace tilemul::cpu::kernels
