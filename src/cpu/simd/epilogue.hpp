#pragma once

// The arithmetic of the epilogue: scale, old output, bias and activation.

#include "cpu/primitives.hpp"
#include "cpu/simd/exp.hpp"

namespace tilemul::cpu::kernels {

template <class V, class Function>
static typename V::Vec each_lane(typename V::Vec x, const Function& function) {
  for (int i = 0; i < V::kLanes; ++i) x[i] = function(x[i]);
  return x;
}

template <class V>
static typename V::Vec sigmoid(typename V::Vec x) {
  const typename V::Vec one = V::splat(1);
  const typename V::Vec small = exp_of_negative<V>(x < 0 ? x : -x);
  return (x < 0 ? small : one) / (one + small);
}

/// The standard normal distribution function.
template <class V>
static typename V::Vec normal_cdf(typename V::Vec x) {
  using Vec = typename V::Vec;
  if constexpr (sizeof(typename V::Scalar) == 8) {
    return each_lane<V>(
        x, [](double value) { return __builtin_erfc(-value * 0.7071067811865476) / 2; });
  } else {
    // The tail is t·p(t)·e^(−x²/2) with t = 1/(1 + |x|/4). p is fitted within 1e-7 up to |x| = 14.
    constexpr float kTail[] = {0.0261693589F, -0.154905915F, 0.300301891F,
                               -0.210387282F, 0.204815205F,  0.0316776546F,
                               0.104053771F,  0.0984754715F, 0.0997998217F};
    const Vec t = 1.0F / (1.0F + (x < 0 ? -x : x) * 0.25F);
    const Vec tail = t * polynomial<V>(t, kTail) * exp_of_negative<V>(x * x * -0.5F);
    return x < 0 ? tail : 1.0F - tail;
  }
}

template <class V>
static typename V::Vec activate(typename V::Vec x, Activation activation) {
  using T = typename V::Scalar;
  switch (activation) {
    case Activation::relu:
      return x < 0 ? typename V::Vec{} : x;
    case Activation::gelu:
      return x * normal_cdf<V>(x);
    case Activation::gelu_tanh:
      // (1 + tanh u)/2 is the sigmoid of 2u, where u = √(2/π)·(x + 0.044715·x³).
      return x * sigmoid<V>(x * static_cast<T>(1.5957691216057308) *
                            (T{1} + x * x * static_cast<T>(0.044715)));
    case Activation::silu:
      return x * sigmoid<V>(x);
    default:
      return x;
  }
}

template <class V>
[[gnu::flatten]] static void apply_epilogue(const EpilogueKernelArgs& args) {
  using T = typename V::Scalar;
  const auto* sums = reinterpret_cast<const T*>(args.sums);
  const auto* old = reinterpret_cast<const T*>(args.old);
  const auto* bias = reinterpret_cast<const T*>(args.bias);
  auto* out = reinterpret_cast<T*>(args.out);
  const typename V::Vec alpha = V::splat(static_cast<T>(args.alpha));
  const typename V::Vec beta = V::splat(static_cast<T>(args.beta));
  const Activation activation = args.activation;
  const Index total = args.count;
  for (Index i = 0; i < total; i += V::kLanes) {
    const int count = static_cast<int>(smaller<Index>(V::kLanes, total - i));
    typename V::Vec value = alpha * load_first<V>(sums + i, count);
    if (old != nullptr) value = V::fma(beta, load_first<V>(old + i, count), value);
    if (bias != nullptr) value += load_first<V>(bias + i, count);
    store_first<V>(out + i, activate<V>(value, activation), count);
  }
}

}  // namespace tilemul::cpu::kernels
