#pragma once

#include "cpu/primitives.hpp"
#include "cpu/simd/vectors.hpp"

namespace tilemul::cpu::kernels {

/// The variance takes a second pass, which is the accurate way, and cheap since the row stays in
/// L1.
template <class V>
[[gnu::flatten]] static void normalize_row(const NormArgs& args, Index row) {
  using T = typename V::Scalar;
  using Vec = typename V::Vec;
  const Index length = args.length;
  const auto of_row = [&](auto* first) { return first + row * length; };
  const auto for_each = [&](const auto& body) {
    Index at = 0;
    for (; at + V::kLanes <= length; at += V::kLanes) body(at, V::kLanes);
    if (at < length) body(at, static_cast<int>(length - at));
  };
  // Two sums take turns, since an addition must wait for the one before.
  const auto mean_of = [&](const auto& term) {
    Vec total{};
    Vec other{};
    for_each([&](Index at, int count) {
      const Vec next = other + term(at, count);
      other = total;
      total = next;
    });
    total += other;
    T sum = 0;
    unrolled<V::kLanes>([&](int i) { sum += total[i]; });
    return sum / static_cast<T>(length);
  };
  const T* x = of_row(reinterpret_cast<const T*>(args.x));
  const auto read = [&](Index at, int count) { return load_first<V>(x + at, count); };
  if (args.addend != nullptr) {
    const T* addend = of_row(reinterpret_cast<const T*>(args.addend));
    T* sum = of_row(reinterpret_cast<T*>(args.sum));
    for_each([&](Index at, int count) {
      store_first<V>(sum + at, read(at, count) + load_first<V>(addend + at, count), count);
    });
    x = sum;
  }
  const T mean = args.centres ? mean_of(read) : 0;
  Vec lane{};
  unrolled<V::kLanes>([&](int i) { lane[i] = static_cast<T>(i); });
  const T variance = mean_of([&](Index at, int count) {
    const Vec centred = read(at, count) - mean;
    return count == V::kLanes ? centred * centred
                              : (lane < static_cast<T>(count) ? centred * centred : Vec{});
  });
  const auto factor = static_cast<T>(1 / __builtin_sqrt(variance + args.epsilon));
  const T* weight = reinterpret_cast<const T*>(args.weight);
  const T* bias = reinterpret_cast<const T*>(args.bias);
  T* out = of_row(reinterpret_cast<T*>(args.out));
  for_each([&](Index at, int count) {
    const Vec shift = bias == nullptr ? Vec{} : load_first<V>(bias + at, count);
    const Vec unit = (read(at, count) - mean) * factor;
    store_first<V>(out + at, V::fma(unit, load_first<V>(weight + at, count), shift), count);
  });
}

}  // namespace tilemul::cpu::kernels
