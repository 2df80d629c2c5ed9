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
[[gnu::flatten]] static void apply_epilogue(const EpilogueKernelArgs& given) {
  using T = typename V::Scalar;
  // A copy, which no store can change.
  const EpilogueKernelArgs args = given;
  const typename V::Vec alpha = V::splat(static_cast<T>(args.alpha));
  const typename V::Vec beta = V::splat(static_cast<T>(args.beta));
  for (Index row = 0; row < args.rows; ++row) {
    const auto finish = [&](Index col, int count) {
      const auto read = [&](const EpilogueOperand& operand, bool repeats) {
        const T* first = reinterpret_cast<const T*>(operand.data) + row * operand.stride;
        return repeats ? V::splat(*first) : load_first<V>(first + col, count);
      };
      typename V::Vec value = read(args.sums, false);
      if (args.factors.data != nullptr) value *= read(args.factors, args.factors.repeats);
      value *= alpha;
      if (args.old.data != nullptr) value = V::fma(beta, read(args.old, false), value);
      if (args.bias.data != nullptr) value += read(args.bias, args.bias.repeats);
      store_first<V>(reinterpret_cast<T*>(args.out) + row * args.out_stride + col,
                     activate<V>(value, args.activation), count);
    };
    Index col = 0;
    for (; col + V::kLanes <= args.cols; col += V::kLanes) finish(col, V::kLanes);
    if (col < args.cols) finish(col, static_cast<int>(args.cols - col));
  }
}

template <class V>
[[gnu::flatten]] static void apply_epilogue_transposed(const EpilogueKernelArgs& given) {
  using T = typename V::Scalar;
  using Vec = typename V::Vec;
  const EpilogueKernelArgs args = given;
  const auto at = [](const EpilogueOperand& operand, Index row, Index col) {
    return V::load(reinterpret_cast<const T*>(operand.data) + row * operand.stride + col);
  };
  for (Index row = 0; row < args.rows; row += V::kLanes) {
    for (Index col = 0; col < args.cols; col += V::kLanes) {
      Vec square[V::kLanes];
      const auto for_each = [&](const auto& body) {
        unrolled<V::kLanes>([&](int i) { square[i] = body(i); });
      };
      for_each([&](int j) { return at(args.sums, col + j, row); });
      transpose<V>(square);
      if (args.factors.data != nullptr) {
        const Vec factors = at(args.factors, 0, col);
        for_each([&](int i) { return square[i] * factors; });
      }
      if (args.alpha != 1) for_each([&](int i) { return square[i] * static_cast<T>(args.alpha); });
      if (args.old.data != nullptr) {
        const Vec beta = V::splat(static_cast<T>(args.beta));
        for_each([&](int i) { return V::fma(beta, at(args.old, row + i, col), square[i]); });
      }
      if (args.bias.data != nullptr) {
        const Vec bias = at(args.bias, 0, col);
        for_each([&](int i) { return square[i] + bias; });
      }
      T* out = reinterpret_cast<T*>(args.out) + row * args.out_stride + col;
      if constexpr (requires { V::stream(out, square[0]); }) {
        if (args.streams) {
          unrolled<V::kLanes>([&](int i) { V::stream(out + i * args.out_stride, square[i]); });
          continue;
        }
      }
      if (args.activation == Activation::none) {
        unrolled<V::kLanes>([&](int i) { V::store(out + i * args.out_stride, square[i]); });
        continue;
      }
      // Through memory, since so many copies of each activation would crowd the caches.
      Vec values[V::kLanes];
      unrolled<V::kLanes>([&](int i) { values[i] = square[i]; });
#pragma GCC unroll 1
      for (int i = 0; i < V::kLanes; ++i)
        V::store(out + i * args.out_stride, activate<V>(values[i], args.activation));
    }
  }
}

}  // namespace tilemul::cpu::kernels
