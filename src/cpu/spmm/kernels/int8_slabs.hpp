#pragma once

// Slabs times quantised tokens, in vector registers. Lanes run along a slab's rows, and each unit
// of a token is broadcast to them.

#include "cpu/slab_limits.hpp"
#include "cpu/spmm/kernels/int8.hpp"

namespace tilemul::cpu::kernels {

/// Blocks made of whole units gain nothing from slabs: they are multiplied as stored, unpadded.
static bool accepts_slabs(const SpmmCase& given) { return given.terms % kTermsInUnit != 0; }

template <class I>
[[gnu::flatten]] static void sum_slab_weights(const SpmmArgs& args, std::int32_t* to) {
  using Vec = typename I::Vec;
  constexpr int kLanes = sizeof(Vec) / sizeof(std::int32_t);
  constexpr int kVectors = kSlabRows / kLanes;
  auto* values = reinterpret_cast<std::byte*>(to);
  for (Index s = 0; s < args.num_segments; ++s) {
    Vec sums[kVectors] = {};
    for (int slab = 0; slab < args.slab_segments[s].count; ++slab, values += kSlabBytes) {
      for (Index at = 0; at < kHalfSlabBytes; at += kSlabUnitBytes) {
        // Accumulating outside the dot product shortens the dependency chain.
        unrolled<kVectors>([&](Index v) {
          sums[v] += I::dot(Vec{}, Vec{} + 0x01010101,
                            read<Vec>(values + at + offset_in_slab(v * kLanes)));
        });
      }
    }
    __builtin_memcpy(values, sums, sizeof sums);
    values += sizeof sums;
  }
}

/// Multiplies two vectors' worth of a segment's rows by kTokens tokens, all from one group.
template <class I, int kTokens>
[[gnu::flatten, gnu::noinline]] static void multiply_slab_rows(const SpmmArgs& args,
                                                               const SlabSegment& segment,
                                                               const std::byte* values, Index row,
                                                               Index token) {
  using Vec = typename I::Vec;
  using Floats = FloatsLike<Vec>;
  constexpr Index kLanes = sizeof(Vec) / sizeof(std::int32_t);
  // With few tokens each weight is used about once, and comes from memory.
  constexpr Index kBytesAhead = 2 * kSlabBytes;
  const Index pitch = args.terms;
  const Index in_group = token % kTokensTogether;
  const std::byte* const span = args.dense + token / kTokensTogether * args.dense_stride +
                                segment.span * bytes_of_span(pitch);
  Vec tile[kTokens][2];
  unrolled<2 * kTokens>([&](int i) { tile[i / 2][i % 2] = Vec{}; });
  for (int slab = 0; slab < segment.count; ++slab, values += kSlabBytes) {
    const std::byte* a = values + offset_in_slab(row);
    const std::byte* b = span + in_group * pitch + segment.columns[slab] * kSlabTerms;
    for (const std::byte* end = b + kSlabTerms; b != end; a += kSlabUnitBytes, b += kTermsInUnit) {
      const Vec weights[2] = {read<Vec>(a), read<Vec>(a + offset_in_slab(kLanes))};
      if constexpr (kTokens <= 2) {
        __builtin_prefetch(a + kBytesAhead);
        __builtin_prefetch(a + kBytesAhead + offset_in_slab(kLanes));
      }
      unrolled<kTokens>([&](int t) {
        const Vec units = Vec{} + read<std::int32_t>(b + t * pitch);
        unrolled<2>([&](int v) { tile[t][v] = I::dot(tile[t][v], units, weights[v]); });
      });
    }
  }
  const std::byte* const scales = span + kTokensTogether * pitch + in_group * sizeof(float);
  const std::byte* const zeros = scales + kTokensTogether * sizeof(float);
  std::byte* const sums =
      args.sums + token * kSlabSumsStride + (segment.strip * kSlabRows + row) * sizeof(float);
  const bool accumulate = !segment.is_first;
  Vec bits{};
  unrolled<kLanes>([&](int lane) { bits[lane] = 1 << lane; });
  unrolled<2>([&](int v) {
    const Vec weight_sums = read<Vec>(values + (row + v * kLanes) * sizeof(std::int32_t));
    const Vec present = bits & static_cast<std::int32_t>(segment.present >> (row + v * kLanes));
    unrolled<kTokens>([&](int t) {
      const Floats scale = Floats{} + read<float>(scales + t * sizeof(float));
      add_scaled(sums + t * kSlabSumsStride + v * sizeof(Vec), accumulate,
                 tile[t][v] + weight_sums * read<std::int32_t>(zeros + t * sizeof(std::int32_t)),
                 present != 0 ? scale : Floats{});
    });
  });
}

template <class I>
static void multiply_slabs(const SpmmArgs& args) {
  // This keeps as many vectors of sums in registers as multiply_int8_strip does.
  constexpr int kMostTokens = I::kVectors >= 4 ? 8 : 4;
  constexpr Index kRows = 2 * sizeof(typename I::Vec) / sizeof(std::int32_t);
  const std::byte* values = args.values;
  for (Index s = 0; s < args.num_segments; ++s) {
    const SlabSegment& segment = args.slab_segments[s];
    for (int token = 0, tokens = kMostTokens; token < args.tokens; token += tokens) {
      while (token + tokens > args.tokens) tokens /= 2;
      const auto multiply = tokens == kMostTokens ? multiply_slab_rows<I, kMostTokens>
                            : tokens == 4         ? multiply_slab_rows<I, 4>
                            : tokens == 2         ? multiply_slab_rows<I, 2>
                                                  : multiply_slab_rows<I, 1>;
      for (Index row = 0; row < kSlabRows; row += kRows)
        multiply(args, segment, values, row, token);
    }
    values += bytes_of_segment(segment.count);
  }
}

}  // namespace tilemul::cpu::kernels
