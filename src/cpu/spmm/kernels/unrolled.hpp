#pragma once

// Blocks times a panel, for squares and columns so small that a loop over one would cost as much as
// its multiply-adds.

#include "cpu/spmm/kernels/blocks.hpp"

namespace tilemul::cpu::kernels {

template <class V, int kRows, int kDepth, bool kByColumns, int kVectors, class Input>
[[gnu::flatten, gnu::noinline]] static void multiply_unrolled(const SpmmArgs& args,
                                                              const Input* input) {
  using Tile = RegisterTile<V, kRows, kVectors>;
  constexpr Index kUnit = sizeof(typename V::Scalar);
  constexpr Index kBlockBytes = kUnit * kRows * kDepth;
  constexpr Index kRowStride = kByColumns ? kUnit : kUnit * kDepth;
  constexpr Index kDepthStride = kByColumns ? kUnit * kRows : kUnit;
  constexpr Index kBytesAhead = 1024;
  constexpr Index kBlocksAhead = 16;
  const std::byte* a = args.values;
  const std::byte* const dense = args.dense;
  const Index dense_stride = args.dense_stride;
  std::byte* const all_sums = args.sums;
  const Index sums_stride = args.sums_stride;
  const Index block_row_bytes = (kRows == 1 ? 1 : args.rows) * sums_stride;
  const bool accumulate = args.accumulate;
  const bool fetches_dense = args.dense_ahead > 0;
  const std::uint32_t short_input = args.edge_depth < kDepth ? args.edge_input : ~0U;
  const Segment* const last = args.segments + args.num_segments;
  for (const Segment* segment = args.segments; segment != last; ++segment) {
    std::byte* sums = all_sums + Index{segment->row} * block_row_bytes;
    Tile tile;
    tile.start(sums, accumulate, sums_stride);
    __builtin_prefetch(a + kBytesAhead);
    __builtin_prefetch(reinterpret_cast<const std::byte*>(input) + kBytesAhead);
    for (const Input* end = input + segment->count; input != end; ++input, a += kBlockBytes) {
      const std::byte* b = dense + *input * (kDepth * dense_stride);
      const std::byte* later_b = dense + input[kBlocksAhead] * (kDepth * dense_stride);
      const auto step = [&](int k) {
        // Smaller blocks have too few multiply-adds to hide the cost of these prefetches.
        if (kDepth == 3 && fetches_dense) {
          unrolled<(Tile::kRowBytes + kCacheLine - 1) / kCacheLine>([&](int line) {
            __builtin_prefetch(later_b + k * dense_stride + line * kCacheLine);
          });
        }
        tile.add(a + k * kDepthStride, kRowStride,
                 [&](int v) { return b + k * dense_stride + v * sizeof(typename V::Vec); });
      };
      if constexpr (kRows > 1) __builtin_prefetch(a + kBytesAhead);
      if constexpr (kDepth > 1) {
        if (*input == short_input) [[unlikely]] {
          for (int k = 0; k < args.edge_depth; ++k) step(k);
          continue;
        }
      }
      unrolled<kDepth>(step);
    }
    tile.finish(sums, sums_stride);
  }
}

[[maybe_unused]] static bool accepts_elements(const SpmmCase& given) {
  return given.rows * given.depth * given.steps == 1;
}

template <class V>
static void multiply_elements(const SpmmArgs& args) {
  constexpr int kMost = ComplexElement<typename V::Scalar>
                            ? kMostPanelVectors
                            : most_element_vectors(sizeof(typename V::Vec));
  with_constant<kMost>(args.vectors, [&](auto width) {
    constexpr int kVectors = decltype(width)::value;
    if (args.short_inputs == nullptr)
      return multiply_unrolled<V, 1, 1, false, kVectors>(args, args.inputs);
    multiply_unrolled<V, 1, 1, false, kVectors>(args, args.short_inputs);
  });
}

[[maybe_unused]] static bool accepts_supernodes(const SpmmCase& given) {
  // A random pattern of 35% density has about this share, and gains nothing from supernodes.
  constexpr double kLeastShare = 0.3;
  return given.supernode_share > kLeastShare && tallest_column(given.registers, given.vectors) > 1;
}

[[maybe_unused]] static bool accepts_columns(const SpmmCase& given) {
  return given.depth == 1 && !accepts_elements(given) &&
         given.rows <= tallest_column(given.registers, given.vectors);
}

/// Multiplies blocks that are one column wide, and supernodes, which have the same shape.
template <class V>
static void multiply_columns(const SpmmArgs& args) {
  with_constant<kMostPanelVectors>(args.vectors, [&](auto width) {
    constexpr int kVectors = decltype(width)::value;
    with_constant<tallest_column(V::kRegisters, kVectors)>(
        args.rows * args.supernode_height, [&](auto rows) {
          multiply_unrolled<V, decltype(rows)::value, 1, false, kVectors>(args, args.inputs);
        });
  });
}

[[maybe_unused]] static bool accepts_squares(const SpmmCase& given) {
  return given.rows == given.depth && given.rows > 1 && given.rows <= kLargestSmallSide &&
         given.rows <= most_unrolled_rows(given.registers, given.vectors, given.depth);
}

template <class V>
static void multiply_squares(const SpmmArgs& args) {
  with_constant<kMostPanelVectors>(args.vectors, [&](auto width) {
    with_constant<kLargestSmallSide>(args.rows, [&](auto side) {
      constexpr int kVectors = decltype(width)::value;
      constexpr int kSide = decltype(side)::value;
      if constexpr (kSide > 1 && kSide <= most_unrolled_rows(V::kRegisters, kVectors, kSide)) {
        if (args.depth_stride == sizeof(typename V::Scalar))
          return multiply_unrolled<V, kSide, kSide, false, kVectors>(args, args.inputs);
        multiply_unrolled<V, kSide, kSide, true, kVectors>(args, args.inputs);
      }
    });
  });
}

}  // namespace tilemul::cpu::kernels
