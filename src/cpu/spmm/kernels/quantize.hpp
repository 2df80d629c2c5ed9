#pragma once

// Rounds an operand to int8.

#include "cpu/spmm/kernels/int8.hpp"

namespace tilemul::cpu::kernels {

template <class Vec>
[[gnu::always_inline]] static inline Vec greater_lanes(Vec a, Vec b) {
  return a > b ? a : b;
}

template <class Vec>
[[gnu::always_inline]] static inline auto greatest_lane(Vec x) {
  if constexpr (sizeof(Vec) == 64) {
    return greatest_lane(
        greater_lanes(__builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7),
                      __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15)));
  } else if constexpr (sizeof(Vec) == 32) {
    return greatest_lane(greater_lanes(__builtin_shufflevector(x, x, 0, 1, 2, 3),
                                       __builtin_shufflevector(x, x, 4, 5, 6, 7)));
  } else {
    x = greater_lanes(x, __builtin_shufflevector(x, x, 2, 3, 0, 1));
    return greater_lanes(x, __builtin_shufflevector(x, x, 1, 0, 3, 2))[0];
  }
}

/// The low byte of each lane. In one step, GCC 12 would move them one by one.
template <class I>
[[gnu::always_inline]] static inline auto low_bytes(typename I::Vec x) {
  constexpr std::size_t kLanes = sizeof x / sizeof(std::int32_t);
  if constexpr (requires { I::low_bytes(x); }) {
    return I::low_bytes(x);
  } else {
    return __builtin_convertvector(__builtin_convertvector(x, VectorOf<std::uint16_t, 2 * kLanes>),
                                   VectorOf<std::uint8_t, kLanes>);
  }
}

template <class I>
[[gnu::flatten]] static void quantize_tokens(const QuantizeArgs& given) {
  // A copy, which no store can change.
  const QuantizeArgs args = given;
  using Vec = typename I::Vec;
  using Floats = FloatsLike<Vec>;
  constexpr Index kLanes = sizeof(Vec) / sizeof(float);
  using Bits = VectorOf<std::uint32_t, sizeof(Vec)>;
  // Adding 1.5·2^23 leaves the nearest integer in the low bits.
  constexpr float kShifter = 0x1.8p23F;
  // Even where an end lies between two steps, a byte still lies within ±127 of the middle.
  constexpr float kSteps = 252;
  // Below it, the inverse of a scale would overflow.
  constexpr float kLeastScale = 0x1p-125F;
  const Index whole = args.terms / kLanes * kLanes;
  const auto for_each_vector = [&](const float* token, const auto& body) {
    for (Index at = 0; at < whole; at += kLanes)
      body(at, read<Floats>(reinterpret_cast<const std::byte*>(token + at)));
    if (whole == args.terms) return;
    Floats rest{};
    for (Index at = whole; at < args.terms; ++at) rest[at - whole] = token[at];
    body(whole, rest);
  };
  // As integers with a sign, positive floats keep their order, and without one the negative ones.
  // Infinities and NaN come last.
  std::int32_t highest[kTokensTogether] = {};
  std::uint32_t lowest[kTokensTogether] = {};
  for (Index number = 0; number < args.tokens; ++number) {
    Vec high{};
    Bits low = Bits{} + 0x80000000U;
    const float* token = args.from + number * args.from_stride;
    for_each_vector(token, [&](Index at, Floats x) {
      high = greater_lanes(high, Vec(x));
      low = greater_lanes(low, Bits(x));
      __builtin_prefetch(token + args.terms + at);
    });
    highest[number] = greatest_lane(high);
    lowest[number] = greatest_lane(low);
  }
  float inverses[kTokensTogether];
  float shifters[kTokensTogether];
  const auto put = [](auto* to, auto lanes) { __builtin_memcpy(to, &lanes, sizeof lanes); };
  for (Index first = 0; first < kTokensTogether; first += kLanes) {
    const auto high = read<Floats>(reinterpret_cast<const std::byte*>(highest + first));
    const auto low = read<Floats>(reinterpret_cast<const std::byte*>(lowest + first));
    const Floats step = high / kSteps - low / kSteps;
    // The last term makes a NaN of an infinity.
    const Floats scales = (step < kLeastScale ? Floats{} + kLeastScale : step) + step * 0;
    const Floats inverse = 1 / scales;
    const Floats shifter = (kShifter - low * inverse) + (I::kOffset - kSteps / 2);
    put(args.scales + first, scales);
    put(inverses + first, inverse);
    put(shifters + first, shifter);
    put(args.zeros + first,
        Vec(Bits(shifter) - Bits(Floats{} + kShifter)) & (step < __builtin_inff()));
  }
  for (Index number = 0; number < args.tokens; ++number) {
    const float inverse = inverses[number];
    const float shifter = shifters[number];
    std::byte* to = args.to + number * args.to_stride;
    for_each_vector(args.from + number * args.from_stride, [&](Index at, Floats x) {
      put(to + at, low_bytes<I>(Vec(x * inverse + shifter)));
    });
  }
}

}  // namespace tilemul::cpu::kernels
