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

/// Replaces x by x·Φ(x), where Φ is the standard normal distribution function. The vectors go
/// through each step together, since a single one would stall on its long chain of multiply-adds.
template <class V, int kCount>
static void gelu(typename V::Vec* x) {
  using Vec = typename V::Vec;
  const auto for_each = [](const auto& body) { unrolled<kCount>(body); };
  if constexpr (sizeof(typename V::Scalar) == 8) {
    for_each([&](int i) {
      x[i] *= each_lane<V>(
          x[i], [](double value) { return __builtin_erfc(-value * 0.7071067811865476) / 2; });
    });
  } else {
    // A polynomial for log2 of the tail, Φ(−|x|). It is fitted so that the tail errs by at most
    // 1.1e-7, and by at most 0.11% of itself. From kLargest on it rounds to −127, which makes the
    // tail zero.
    constexpr float kLogarithm[] = {-1.05191245e-9F, 5.72963366e-8F,  -1.23267068e-6F,
                                    1.23983018e-5F,  -3.46489142e-5F, -5.47212141e-4F,
                                    7.64122745e-3F,  -0.0529121198F,  -0.459069729F,
                                    -1.15112174F,    -0.999999702F};
    constexpr float kLargest = 13;
    // 2^f on ±1/2, within 8e-8.
    constexpr float kPower[] = {0.00132764876F, 0.00967554655F, 0.0555071346F,
                                0.240221202F,   0.693146944F,   1.00000012F};
    using Constants = ExpConstants<float>;
    using Bits = VectorOf<std::uint32_t, sizeof(Vec)>;
    Vec at[kCount];
    Vec value[kCount];
    Vec scale[kCount];
    const auto evaluate = [&]<int kTerms>(const float(&coefficients)[kTerms]) {
      for_each([&](int i) { value[i] = V::splat(coefficients[0]); });
      unrolled<kTerms - 1>([&](int term) {
        for_each(
            [&](int i) { value[i] = V::fma(value[i], at[i], V::splat(coefficients[term + 1])); });
      });
    };
    for_each([&](int i) {
      const auto size = __builtin_bit_cast(Vec, __builtin_bit_cast(Bits, x[i]) & 0x7fffffffU);
      at[i] = size < V::splat(kLargest) ? size : V::splat(kLargest);
    });
    evaluate(kLogarithm);
    for_each([&](int i) {
      const Vec shifted = value[i] + Constants::kShifter;
      at[i] = value[i] - (shifted - Constants::kShifter);
      scale[i] =
          __builtin_bit_cast(Vec, __builtin_bit_cast(Bits, shifted) << Constants::kFractionBits);
    });
    evaluate(kPower);
    for_each([&](int i) {
      const Vec tail = value[i] * scale[i];
      x[i] *= x[i] < 0 ? tail : 1.0F - tail;
    });
  }
}

template <class V>
static typename V::Vec activate(typename V::Vec x, Activation activation) {
  using T = typename V::Scalar;
  switch (activation) {
    case Activation::relu:
      return x < 0 ? typename V::Vec{} : x;
    case Activation::gelu:
      gelu<V, 1>(&x);
      return x;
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

/// The number of vectors whose intermediate values in GELU just fill the registers.
template <class V>
static constexpr int kActivatedTogether = smaller(V::kLanes, V::kRegisters / 4);

/// Not inlined, so the values pass through memory: a copy of every activation in each caller would
/// crowd the caches.
template <class V>
[[gnu::flatten, gnu::noinline]] static void activate_and_store(const typename V::Vec* values,
                                                               Activation activation,
                                                               typename V::Scalar* out,
                                                               Index stride) {
  constexpr int kCount = kActivatedTogether<V>;
  if (activation == Activation::gelu) {
    typename V::Vec x[kCount];
    unrolled<kCount>([&](int i) { x[i] = values[i]; });
    gelu<V, kCount>(x);
    return unrolled<kCount>([&](int i) { V::store(out + i * stride, x[i]); });
  }
#pragma GCC unroll 1
  for (int i = 0; i < kCount; ++i) V::store(out + i * stride, activate<V>(values[i], activation));
}

template <class V>
[[gnu::flatten]] static void apply_epilogue(const EpilogueKernelArgs& given) {
  using T = typename V::Scalar;
  // A local copy, which the compiler need not reload after each store.
  const EpilogueKernelArgs args = given;
  const typename V::Vec alpha = V::splat(static_cast<T>(args.alpha));
  const typename V::Vec beta = V::splat(static_cast<T>(args.beta));
  for (Index row = 0; row < args.rows; ++row) {
    // Applies the epilogue to kVectors vectors, each with `count` elements.
    const auto finish = [&]<int kVectors>(Constant<kVectors>, Index col, int count) {
      typename V::Vec values[kVectors];
      const auto combine = [&](const EpilogueOperand& operand, const auto& step) {
        if (operand.data == nullptr) return;
        const T* first = reinterpret_cast<const T*>(operand.data) + row * operand.stride;
        if (operand.repeats) return unrolled<kVectors>([&](int i) { step(i, V::splat(*first)); });
        unrolled<kVectors>([&](int i) {
          const T* at = first + col + i * V::kLanes;
          step(i, count == V::kLanes ? V::load(at) : load_first<V>(at, count));
        });
      };
      const T* sums = reinterpret_cast<const T*>(args.sums.data) + row * args.sums.stride + col;
      unrolled<kVectors>([&](int i) { values[i] = load_first<V>(sums + i * V::kLanes, count); });
      combine(args.factors, [&](int i, auto factor) { values[i] *= factor; });
      unrolled<kVectors>([&](int i) { values[i] *= alpha; });
      combine(args.old, [&](int i, auto old) { values[i] = V::fma(beta, old, values[i]); });
      combine(args.bias, [&](int i, auto bias) { values[i] += bias; });
      T* out = reinterpret_cast<T*>(args.out) + row * args.out_stride + col;
      if constexpr (kVectors == 1) {
        store_first<V>(out, activate<V>(values[0], args.activation), count);
      } else if (args.activation == Activation::none) {
        unrolled<kVectors>([&](int i) { V::store(out + i * V::kLanes, values[i]); });
      } else {
        typename V::Vec copies[kVectors];
        unrolled<kVectors>([&](int i) { copies[i] = values[i]; });
        activate_and_store<V>(copies, args.activation, out, V::kLanes);
      }
    };
    constexpr Index kRun = Index{kActivatedTogether<V>} * V::kLanes;
    Index col = 0;
    for (; col + kRun <= args.cols; col += kRun)
      finish(Constant<kActivatedTogether<V>>{}, col, V::kLanes);
    for (; col + V::kLanes <= args.cols; col += V::kLanes) finish(Constant<1>{}, col, V::kLanes);
    if (col < args.cols) finish(Constant<1>{}, col, static_cast<int>(args.cols - col));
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
      Vec values[V::kLanes];
      unrolled<V::kLanes>([&](int i) { values[i] = square[i]; });
      for (int i = 0; i < V::kLanes; i += kActivatedTogether<V>)
        activate_and_store<V>(values + i, args.activation, out + i * args.out_stride,
                              args.out_stride);
    }
  }
}

}  // namespace tilemul::cpu::kernels
