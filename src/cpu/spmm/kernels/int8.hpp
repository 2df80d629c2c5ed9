#pragma once

// int8 blocks times a quantised operand. A segment lies within one span, so it is summed exactly in
// integers, and then multiplied by that span's scales.
//
// The parameter I wraps an instruction set. It has a vector of int32, `Vec`, and a function
// dot(sums, units, weights) for Vec and Quad, which adds four products of bytes to each lane. The
// operand's bytes lie within ±127 of I::kOffset. To cancel their zero point, each sum starts at
// minus the zero point times the sum of the weights.

#include "cpu/int8_limits.hpp"
#include "cpu/spmm/kernels/blocks.hpp"

namespace tilemul::cpu::kernels {

using Quad = std::int32_t __attribute__((vector_size(16)));

template <class Ints>
using FloatsLike = VectorOf<float, sizeof(Ints)>;

/// Reads kBytes into a T, and leaves the rest of it zero.
template <class T, std::size_t kBytes = sizeof(T)>
[[gnu::always_inline]] static inline T read(const std::byte* source) {
  T value{};
  __builtin_memcpy(&value, source, kBytes);
  return value;
}

/// Reads one unit of weights for each of a strip's kRows rows.
template <int kRows>
[[gnu::always_inline]] static inline Quad read_weights(const std::byte* source) {
  using Pair = std::int64_t __attribute__((vector_size(16)));
  if (kRows == 1) return Quad{read<std::int32_t>(source)};
  if (kRows == 2) return __builtin_bit_cast(Quad, Pair{read<std::int64_t>(source)});
  return read<Quad>(source);
}

// The int8 kernels are compiled without fused multiply-adds, so that all instruction sets give the
// same bits.
template <class Ints>
[[gnu::always_inline]] static inline void add_scaled(std::byte* sums, bool accumulate, Ints exact,
                                                     FloatsLike<Ints> scales) {
  using Floats = FloatsLike<Ints>;
  const Floats total = (accumulate ? read<Floats>(sums) : Floats{}) +
                       __builtin_convertvector(exact, Floats) * scales;
  __builtin_memcpy(sums, &total, sizeof total);
}

template <class I, int kRows>
static void sum_strip(const SpmmArgs& args, const std::byte* first, Index blocks,
                      std::int32_t* to) {
  Quad sums{};
  for (Index block = 0; block < blocks; ++block, first += args.block_stride) {
    // Accumulating outside the dot product shortens the dependency chain.
    for (Index unit = 0; unit < args.depth; ++unit)
      sums -= I::dot(Quad{}, Quad{} + 0x01010101,
                     read_weights<kRows>(first + unit * kRows * kTermsInUnit));
  }
  __builtin_memcpy(to, &sums, kRows * sizeof(std::int32_t));
}

template <class I>
static void sum_weights(const SpmmArgs& args, std::int32_t* to) {
  Index block = 0;
  for (const Segment* segment = args.segments; segment != args.segments + args.num_segments;
       block += segment++->count) {
    for (int row = 0, rows = 0; row < args.rows; row += rows, to += rows) {
      rows = int8_strip_rows(args.rows - row);
      const std::byte* first = values_of(args, block) + Index{row} * args.depth * kTermsInUnit;
      (rows == 4   ? sum_strip<I, 4>
       : rows == 2 ? sum_strip<I, 2>
                   : sum_strip<I, 1>)(args, first, segment->count, to);
    }
  }
}

/// Multiplies one strip of each block in `count` segments, from `block` on. With kIsOneUnit, the
/// blocks are one unit wide and need no inner loop.
template <class I, int kRows, int kVectors, bool kIsOneUnit>
[[gnu::flatten, gnu::noinline]] static void multiply_int8_strip(const SpmmArgs& args,
                                                                const Segment* segments,
                                                                Index count, Index block,
                                                                int first_row) {
  using Vec = typename I::Vec;
  constexpr Index kRowBytes = kVectors * sizeof(Vec);
  const Index depth = kIsOneUnit ? 1 : args.depth;
  const Index terms = args.terms;
  const Index block_stride = args.block_stride;
  const std::byte* const dense = args.dense;
  const bool accumulate = args.accumulate;
  const std::byte* const scales = args.scales;
  for (const Segment* segment = segments; segment != segments + count; ++segment) {
    std::byte* sums = args.sums + (Index{segment->row} * args.rows + first_row) * kRowBytes;
    if (segment->count == 0) {
      if (!accumulate) __builtin_memset(sums, 0, kRows * kRowBytes);
      continue;
    }
    const std::int32_t* starts =
        args.weight_sums + (segment - args.segments) * args.rows + first_row;
    Vec tile[kRows * kVectors];
    unrolled<kRows * kVectors>([&](int i) {
      tile[i] = read<Vec>(scales + kRowBytes + i % kVectors * sizeof(Vec)) * starts[i / kVectors];
    });
    // The blocks of a row are contiguous, whether the values are live or packed.
    const std::byte* first = values_of(args, block) + first_row * depth * kTermsInUnit;
    const std::uint32_t* input = args.inputs + block;
    const std::uint32_t* const end = input + segment->count;
    block += segment->count;
    do {
      const std::byte* a = first;
      const std::byte* b =
          dense + (kIsOneUnit ? *input : *input * terms / kTermsInUnit) * kRowBytes;
      for (Index unit = 0; unit < depth; ++unit, a += kRows * kTermsInUnit, b += kRowBytes) {
        Vec units[kVectors];
        unrolled<kVectors>([&](int v) { units[v] = read<Vec>(b + v * sizeof(Vec)); });
        unrolled<kRows>([&](int i) {
          const Vec weights = Vec{} + read<std::int32_t>(a + i * kTermsInUnit);
          unrolled<kVectors>([&](int v) {
            tile[i * kVectors + v] = I::dot(tile[i * kVectors + v], units[v], weights);
          });
        });
      }
      first += block_stride;
    } while (++input != end);
    FloatsLike<Vec> factors[kVectors];
    unrolled<kVectors>(
        [&](int v) { factors[v] = read<FloatsLike<Vec>>(scales + v * sizeof(Vec)); });
    unrolled<kRows * kVectors>([&](int i) {
      add_scaled(sums + i * sizeof(Vec), accumulate, tile[i], factors[i % kVectors]);
    });
  }
}

template <class I, int kVectors, bool kIsOneUnit>
static void multiply_in_int8_strips(const SpmmArgs& args) {
  // Several strips take turns on each segment while its values are in cache.
  const Index together = args.rows == int8_strip_rows(args.rows) ? args.num_segments : 1;
  Index block = 0;
  for (Index first = 0; first < args.num_segments; first += together) {
    for (int row = 0; row < args.rows; row += int8_strip_rows(args.rows - row)) {
      const int rows = int8_strip_rows(args.rows - row);
      (rows == 4   ? multiply_int8_strip<I, 4, kVectors, kIsOneUnit>
       : rows == 2 ? multiply_int8_strip<I, 2, kVectors, kIsOneUnit>
                   : multiply_int8_strip<I, 1, kVectors, kIsOneUnit>)(args, args.segments + first,
                                                                      together, block, row);
    }
    block += args.segments[first].count;
  }
}

template <class I>
static void multiply_int8(const SpmmArgs& args) {
  with_constant<I::kVectors>(args.vectors, [&](auto width) {
    constexpr int kVectors = decltype(width)::value;
    if (args.terms == kTermsInUnit) return multiply_in_int8_strips<I, kVectors, true>(args);
    multiply_in_int8_strips<I, kVectors, false>(args);
  });
}

template <class I>
[[gnu::flatten]] static double spin_int8(Index rounds) {
  using Vec = typename I::Vec;
  constexpr int kChains = 12;
  // Volatile, so that the compiler can neither fold the loop nor drop it.
  volatile std::int32_t opaque = 0;
  const Vec weights = Vec{} + opaque;
  Vec chains[kChains];
  unrolled<kChains>([&](int i) { chains[i] = Vec{} + opaque; });
  for (Index round = 0; round < rounds; ++round)
    unrolled<kChains>([&](int i) { chains[i] = I::dot(chains[i], chains[i], weights); });
  unrolled<kChains>([&](int i) { opaque = chains[i][0]; });
  return static_cast<double>(rounds) * kChains * sizeof(Vec) / sizeof(std::int32_t);
}

}  // namespace tilemul::cpu::kernels
