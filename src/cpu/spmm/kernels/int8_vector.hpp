#pragma once

// int8 blocks times one quantised column, with a lane for each of a strip's four rows. Each weight
// is used once, so the aim is few instructions for each byte that memory delivers.

#include "cpu/spmm/kernels/int8.hpp"

namespace tilemul::cpu::kernels {

static bool accepts_int8_vector(const SpmmCase& given) { return given.rows % 4 == 0; }

template <class Ints>
[[gnu::always_inline]] static inline Quad sum_of_quads(Ints x) {
  if constexpr (sizeof(Ints) == 64) {
    return sum_of_quads(__builtin_shufflevector(x, x, 0, 1, 2, 3, 4, 5, 6, 7) +
                        __builtin_shufflevector(x, x, 8, 9, 10, 11, 12, 13, 14, 15));
  } else if constexpr (sizeof(Ints) == 32) {
    return __builtin_shufflevector(x, x, 0, 1, 2, 3) + __builtin_shufflevector(x, x, 4, 5, 6, 7);
  } else {
    return x;
  }
}

/// With kIs4x4, a vector holds several consecutive blocks, and multiplies each by its own unit of
/// the column.
template <class I, bool kIs4x4>
[[gnu::flatten, gnu::noinline]] static void multiply_int8_column(const SpmmArgs& given) {
  // The compiler knows that no store changes a local copy.
  const SpmmArgs args = given;
  using Vec = typename I::Vec;
  constexpr int kQuadBytes = 16;
  constexpr int kBlocks = sizeof(Vec) / kQuadBytes;
  constexpr Index kBlocksAhead = 256;
  constexpr Index kBytesAhead = kBlocksAhead * kQuadBytes;
  const Index rows = kIs4x4 ? 4 : args.rows;
  const Index depth = kIs4x4 ? 1 : args.depth;
  const Index terms = kIs4x4 ? kTermsInUnit : args.terms;
  const Index block_stride = kIs4x4 ? kQuadBytes : args.block_stride;
  const auto scale = FloatsLike<Quad>{} + read<float>(args.scales);
  const auto zeros =
      static_cast<std::int32_t>(read<std::uint8_t>(args.scales + sizeof(float)) * 0x01010101U);
  const auto unit_of = [&](Index input, Index unit) {
    return read<std::int32_t>(args.dense + (input * terms / kTermsInUnit + unit) * kTermsInUnit);
  };
  Vec quad_of_lane{};
  unrolled<4 * kBlocks>([&](int lane) { quad_of_lane[lane] = lane / 4; });
  Index block = 0;
  for (const Segment* segment = args.segments; segment != args.segments + args.num_segments;
       block += segment++->count) {
    const std::uint32_t* const end = args.inputs + block + segment->count;
    __builtin_prefetch(end + kBlocksAhead);
    for (Index row = 0; row < rows; row += 4) {
      const std::uint32_t* input = args.inputs + block;
      const std::byte* first = values_of(args, block) + row * depth * kTermsInUnit;
      Quad total{};
      if constexpr (kIs4x4 && kBlocks > 1) {
        Vec sums{};
        Vec excess{};
        for (; end - input >= kBlocks; input += kBlocks, first += sizeof(Vec)) {
          const Vec weights = read<Vec>(first);
          __builtin_prefetch(first + kBytesAhead);
          Vec units = Vec{} + unit_of(input[0], 0);
          unrolled<kBlocks - 1>([&](int i) {
            units = quad_of_lane == i + 1 ? Vec{} + unit_of(input[i + 1], 0) : units;
          });
          sums = I::dot(sums, units, weights);
          excess = I::dot(excess, Vec{} + zeros, weights);
        }
        total = sum_of_quads(sums - excess);
      }
      Quad excess{};
      for (; input != end; ++input, first += block_stride) {
        for (Index unit = 0; unit < depth; ++unit) {
          const Quad weights = read<Quad>(first + unit * sizeof(Quad));
          __builtin_prefetch(first + unit * sizeof(Quad) + kBytesAhead);
          // Accumulating outside the dot product shortens the dependency chain.
          total += I::dot(Quad{}, Quad{} + unit_of(*input, unit), weights);
          excess += I::dot(Quad{}, Quad{} + zeros, weights);
        }
      }
      add_scaled(args.sums + (segment->row * rows + row) * sizeof(float), args.accumulate,
                 total - excess, segment->count == 0 ? FloatsLike<Quad>{} : scale);
    }
  }
}

template <class I>
static void multiply_int8_vector(const SpmmArgs& args) {
  if (args.rows == 4 && args.terms == kTermsInUnit) return multiply_int8_column<I, true>(args);
  multiply_int8_column<I, false>(args);
}

}  // namespace tilemul::cpu::kernels
