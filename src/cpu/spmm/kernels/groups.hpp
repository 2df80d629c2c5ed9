#pragma once

// SpMM for tall blocks, on CPUs with few registers. A tall block has many strips, and each strip
// would fetch the same rows of the panel from the L2 cache. So the strips take turns on a group of
// blocks whose panel rows stay in the L1 cache, and share the prefetching for the next group.

#include "cpu/spmm/kernels/strips.hpp"

namespace tilemul::cpu::kernels {

/// The register tile is kQuad rows × kGroupedVectors vectors. Its loop is unrolled kQuad times.
inline constexpr int kQuad = 4;
inline constexpr int kGroupedVectors = 3;
/// A group uses this many rows of the panel: 6 KB, with another 6 KB being prefetched. Twice as
/// many were slower on an AMD Zen 3.
inline constexpr int kGroupDepth = 64;
/// A block needs at least four strips, since each prefetches a quarter of the next panel rows.
inline constexpr int kFewestGroupedRows = 16;
inline constexpr int kSharingStrips = kFewestGroupedRows / kQuad;

struct GroupedBlock {
  const std::byte* values;
  const std::byte* dense;
  const std::byte* later_values;
  const std::byte* later_dense;
  Index depth;
};

template <class V, bool kByColumns>
[[gnu::flatten, gnu::noinline]] static void multiply_group(const SpmmArgs& args,
                                                           const GroupedBlock* blocks, Index count,
                                                           std::byte* sums, bool accumulate,
                                                           PrefetchHint (&hints)[2]) {
  using Tile = RegisterTile<V, kQuad, kGroupedVectors>;
  constexpr Index kUnit = sizeof(typename V::Scalar);
  constexpr Index kValueBytes = kUnit * kQuad * kQuad;
  constexpr Index kShareBytes = kQuad * Tile::kRowBytes / kSharingStrips;
  const Index row_stride = kByColumns ? kUnit : args.row_stride;
  const Index depth_stride = kByColumns ? args.depth_stride : kUnit;
  const auto prefetch = []<Index kBytes>(const std::byte*& next) {
    unrolled<(kBytes + kCacheLine - 1) / kCacheLine>(
        [&](int line) { __builtin_prefetch(next + line * kCacheLine); });
    next += kBytes;
  };
  const auto prefetch_row = [](const std::byte* first) {
    __builtin_prefetch(first);
    __builtin_prefetch(first + Tile::kRowBytes / 2);
    __builtin_prefetch(first + Tile::kRowBytes - 1);
  };
  const Index sums_stride = args.sums_stride;
  for (Index row = 0; row < args.rows; row += kQuad, sums += kQuad * sums_stride) {
    const Index to_later_values = row * args.depth * kUnit;
    const Index to_later_dense = row / kQuad % kSharingStrips * (args.depth / kQuad) * kShareBytes;
    for (PrefetchHint& hint : hints) {
      if (hint.rows == 0) continue;
      prefetch_row(hint.first);
      hint.first += hint.stride;
      --hint.rows;
    }
    // Strided sums are rows of the output, which are not in cache yet.
    if (!accumulate && sums_stride != Tile::kRowBytes)
      unrolled<kQuad>([&](int i) { prefetch_row(sums + i * sums_stride); });
    Tile tile;
    tile.start(sums, accumulate, sums_stride);
    for (const GroupedBlock* block = blocks; block != blocks + count; ++block) {
      const std::byte* a = block->values + row * row_stride;
      const std::byte* b = block->dense;
      const std::byte* later_a = block->later_values + to_later_values;
      const std::byte* later_b = block->later_dense + to_later_dense;
      const std::byte* const stop = b + block->depth * Tile::kRowBytes;
      do {
        unrolled<kQuad>([&](int k) {
          tile.template add<true>(a + k * depth_stride, row_stride, [&](int v) {
            return b + k * Tile::kRowBytes + v * sizeof(typename V::Vec);
          });
        });
        prefetch.template operator()<kValueBytes>(later_a);
        prefetch.template operator()<kShareBytes>(later_b);
        a += kQuad * depth_stride;
        b += kQuad * Tile::kRowBytes;
      } while (b != stop);
    }
    tile.finish(sums, sums_stride);
  }
}

[[maybe_unused]] static bool accepts_groups(const SpmmCase& given) {
  return given.rows >= kFewestGroupedRows &&
         (given.rows | given.depth | given.edge_depth) % kQuad == 0 &&
         given.vectors == kGroupedVectors && given.is_compact;
}

template <class V>
static void multiply_groups(const SpmmArgs& args) {
  constexpr Index kUnit = sizeof(typename V::Scalar);
  constexpr Index kRowBytes = kGroupedVectors * sizeof(typename V::Vec);
  // The last panel may be narrower.
  if (args.vectors != kGroupedVectors || args.dense_stride != kRowBytes)
    return multiply_strips<V>(args);
  const auto multiply =
      args.depth_stride == kUnit ? multiply_group<V, false> : multiply_group<V, true>;

  const auto dense_of = [&](Index number) {
    return args.dense + args.inputs[number] * (args.depth * kRowBytes);
  };
  const Index together = (kGroupDepth + args.depth - 1) / args.depth;
  GroupedBlock group[kGroupDepth / kQuad];
  PrefetchHint hints[] = {args.hints[0], args.hints[1]};
  // The kernel prefetches one panel width of each row, so it ignores hints with longer rows.
  for (PrefetchHint& hint : hints) hint.rows = hint.length <= kRowBytes ? hint.rows : 0;
  Index block = 0;
  for (const Segment* segment = args.segments; segment != args.segments + args.num_segments;
       ++segment) {
    std::byte* sums = args.sums + Index{segment->row} * args.rows * args.sums_stride;
    bool accumulate = args.accumulate;
    const Index end = block + segment->count;
    do {
      const Index count = smaller(together, end - block);
      for (Index i = 0; i < count; ++i, ++block) {
        group[i] = {values_of(args, block), dense_of(block),
                    values_of(args, block + args.values_ahead), dense_of(block + together),
                    args.inputs[block] == args.edge_input ? args.edge_depth : args.depth};
      }
      multiply(args, group, count, sums, accumulate, hints);
      accumulate = true;
    } while (block < end);
  }
}

}  // namespace tilemul::cpu::kernels
