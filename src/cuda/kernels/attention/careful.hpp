#pragma once

// A hidden element has a weight of zero, but still spoils a sum if it is NaN or ∞. That is rare, so
// a pass first ignores the risk, and runs again *carefully* if one of its sums is not finite.

#include "cuda/kernels/attention/engines.hpp"

namespace tilemul::cuda {

template <class Sum>
TILEMUL_DEVICE bool is_finite(Sum x) {
  return std::fabs(x) < kInfinity<Sum>;
}

template <class Sums>
TILEMUL_DEVICE bool are_finite(const Sums& sums) {
  bool all = true;
  for_each_in(sums, [&](int, int, auto sum) { all &= is_finite(sum); });
  return all;
}

/// attempt(is_careful) returns whether the lane's sums are finite.
template <class Attempt>
TILEMUL_DEVICE void redo_if_spoilt(const Attempt& attempt) {
#pragma unroll 1
  for (bool is_careful = false;; is_careful = true) {
    const bool is_spoilt = !attempt(is_careful);
    if (is_careful || !barrier_any(is_spoilt)) return;
  }
}

/// A bit for each of the lane's scores that is −∞.
template <class Sum, std::size_t kCount>
TILEMUL_DEVICE std::uint32_t hidden_in(const std::array<std::array<Sum, 4>, kCount>& scores) {
  static_assert(4 * kCount <= 32);
  std::uint32_t bits = 0;
#pragma unroll
  for (std::size_t i = 0; i < 4 * kCount; ++i) {
    bits |= scores[i / 4][i % 4] == -kInfinity<Sum> ? 1U << i : 0;
  }
  return bits;
}

/// Runs before Engine::mix. Adds the terms of the non-finite elements to the sums, except where
/// they are hidden, and then zeroes those elements. All other sums keep exactly the same bits.
template <class Engine, class Sums, class Weights>
TILEMUL_DEVICE void take_out_non_finite(Sums& sums, Weights& weights, std::uint32_t hidden,
                                        typename Engine::Staged* others) {
  using Sum = typename Engine::Sum;
  const auto for_each_non_finite = [&](const auto& body) {
#pragma unroll 1
    for (int at = thread_index(); at < Engine::kOthers * Engine::kSlab; at += thread_count()) {
      auto& element = others[Engine::Layout::position(at / Engine::kSlab, at % Engine::kSlab)];
      if (!is_finite(cast<Sum>(element))) body(element);
    }
  };
  // Hidden weights become −0, to tell them from those that merely underflow.
#pragma unroll
  for (int i = 0; i < Engine::kOthers / 2; ++i) {
    Sum& weight = weights[i / 4][i % 4];
    weight = (hidden >> i & 1) != 0 ? -Sum{0} : weight + Sum{0};
  }
  bool is_found = false;
  for_each_non_finite([&](auto /*element*/) { is_found = true; });
  if (!barrier_any(is_found)) return;
  for_each_term<Engine>(sums, weights, others, [](Sum& sum, Sum weight, Sum element) {
    const bool is_hidden = weight == 0 && std::signbit(weight);
    sum = is_finite(element) || is_hidden ? sum : sum + weight * element;
  });
  barrier();
  for_each_non_finite([](auto& element) { element = {}; });
  barrier();
}

}  // namespace tilemul::cuda
