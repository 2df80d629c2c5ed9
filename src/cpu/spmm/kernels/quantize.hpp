#pragma once

// Rounds an operand to int8.

#include "cpu/spmm/kernels/int8.hpp"

namespace tilemul::cpu::kernels {

template <class Vec>
[[gnu::always_inline]] static inline Vec greater_lanes(Vec a, Vec b) {
  return a > b ? a : b;
}

/// The maximum of each pair of neighbouring lanes: first the pairs of a, and then those of b.
template <class Vec, std::size_t... kLanes>
[[gnu::always_inline]] static inline Vec greater_of_pairs(Vec a, Vec b,
                                                          std::index_sequence<kLanes...> /*all*/) {
  return greater_lanes(__builtin_shufflevector(a, b, 2 * kLanes...),
                       __builtin_shufflevector(a, b, 2 * kLanes + 1 ...));
}

/// Lane i of the result is the maximum of all[i]. Call it with kCount equal to the number of lanes.
template <int kCount, class Vec>
[[gnu::always_inline]] static inline Vec greatest_lanes(const Vec* all) {
  if constexpr (kCount == 1) {
    return *all;
  } else {
    return greater_of_pairs(greatest_lanes<kCount / 2>(all),
                            greatest_lanes<kCount / 2>(all + kCount / 2),
                            std::make_index_sequence<sizeof(Vec) / sizeof(float)>{});
  }
}

/// The low byte of each lane. It narrows in two steps, or GCC 12 would move the bytes one by one.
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
  // The compiler knows that no store changes a local copy.
  const QuantizeArgs args = given;
  using Vec = typename I::Vec;
  using Floats = FloatsLike<Vec>;
  constexpr Index kLanes = sizeof(Vec) / sizeof(float);
  using Bits = VectorOf<std::uint32_t, sizeof(Vec)>;
  // Adding 1.5·2^23 leaves the nearest integer in the low bits.
  constexpr float kShifter = 0x1.8p23F;
  // The steps that a token's range is cut into. With 252, every byte stays within ±127 of
  // I::kOffset even though the zero point is rounded.
  constexpr float kSteps = 252;
  // The inverse of a smaller scale would overflow.
  constexpr float kLeastScale = 0x1p-125F;
  const Index whole = args.terms / kLanes * kLanes;
  const auto for_each_vector = [&](const float* token, const auto& body) {
#pragma GCC unroll 4
    for (Index at = 0; at < whole; at += kLanes)
      body(at, read<Floats>(reinterpret_cast<const std::byte*>(token + at)));
    if (whole == args.terms) return;
    Floats rest{};
    for (Index at = whole; at < args.terms; ++at) rest[at - whole] = token[at];
    body(whole, rest);
  };
  // Compared as signed integers, the greatest bits are those of the highest positive float.
  // Compared as unsigned, they are those of the lowest negative one. Infinities and NaN beat all
  // others.
  Vec highest[kTokensTogether];
  Bits lowest[kTokensTogether];
  for (Index number = 0; number < kTokensTogether; ++number) {
    Vec high{};
    Bits low = Bits{} + 0x80000000U;
    if (number < args.tokens) {
      const float* token = args.from + number * args.from_stride;
      for_each_vector(token, [&](Index at, Floats x) {
        high = greater_lanes(high, Vec(x));
        low = greater_lanes(low, Bits(x));
        __builtin_prefetch(token + args.terms + at, 0, 2);
      });
    }
    highest[number] = high;
    lowest[number] = low;
  }
  float inverses[kTokensTogether];
  float shifters[kTokensTogether];
  const auto put = [](auto* to, auto lanes) { __builtin_memcpy(to, &lanes, sizeof lanes); };
  for (Index first = 0; first < kTokensTogether; first += kLanes) {
    const auto high = Floats(greatest_lanes<kLanes>(highest + first));
    const auto low = Floats(greatest_lanes<kLanes>(lowest + first));
    const Floats step = high / kSteps - low / kSteps;
    // Adding step * 0 turns an infinite scale into NaN.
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
