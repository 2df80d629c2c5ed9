#pragma once

// Tall blocks with few registers. Such a block has many strips, and each would fetch its rows of
// the panel from the L2 cache again. So the strips take turns on a group of blocks whose rows stay
// in L1, and between them prefetch those of the next group.

#include "cpu/kernels/register_tile.hpp"
#include "cpu/kernels/table.hpp"

namespace tilemul::cpu::kernels {

/// The tile is kQuad rows of kGroupedVectors, and its loop takes kQuad steps of the sum.
inline constexpr int kQuad = 4;
inline constexpr int kGroupedVectors = 3;
/// 6 KB of the panel in use and 6 KB on their way. Twice that was slower on an AMD Zen 3.
inline constexpr int kGroupDepth = 64;
/// Four strips of four rows, which share the prefetching of a panel.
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
[[gnu::flatten, gnu::noinline]] static void multiply_group(const ProductJob& job,
                                                           const GroupedBlock* blocks, Index count,
                                                           std::byte* sums, bool accumulate,
                                                           Errand (&errands)[2]) {
  using Tile = RegisterTile<V, kQuad, kGroupedVectors>;
  constexpr Index kUnit = sizeof(typename V::Scalar);
  constexpr Index kValueBytes = kUnit * kQuad * kQuad;
  constexpr Index kShareBytes = kQuad * Tile::kRowBytes / kSharingStrips;
  const Index row_stride = kByColumns ? kUnit : job.row_stride;
  const Index depth_stride = kByColumns ? job.depth_stride : kUnit;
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
  const Index sums_stride = job.sums_stride;
  for (Index row = 0; row < job.rows; row += kQuad, sums += kQuad * sums_stride) {
    const Index to_later_values = row * job.depth * kUnit;
    const Index to_later_dense = row / kQuad % kSharingStrips * (job.depth / kQuad) * kShareBytes;
    for (Errand& errand : errands) {
      if (errand.rows == 0) continue;
      prefetch_row(errand.first);
      errand.first += errand.stride;
      --errand.rows;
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

/// Whether the job suits this kernel.
template <class V>
static bool try_grouped_blocks(const ProductJob& job) {
  constexpr Index kUnit = sizeof(typename V::Scalar);
  constexpr Index kRowBytes = kGroupedVectors * sizeof(typename V::Vec);
  if (job.rows < kFewestGroupedRows || (job.rows | job.depth | job.edge_depth) % kQuad != 0 ||
      job.vectors != kGroupedVectors || job.dense_stride != kRowBytes ||
      (job.depth_stride != kUnit && job.row_stride != kUnit)) {
    return false;
  }
  const auto multiply =
      job.depth_stride == kUnit ? multiply_group<V, false> : multiply_group<V, true>;
  const auto values_of = [&](Index number) {
    return job.values + (job.places != nullptr ? job.places[number] : number) * job.block_stride;
  };
  const auto dense_of = [&](Index number) {
    return job.dense + job.inputs[number] * (job.depth * kRowBytes);
  };
  const Index together = (kGroupDepth + job.depth - 1) / job.depth;
  GroupedBlock group[kGroupDepth / kQuad];
  Errand errands[] = {job.errands[0], job.errands[1]};
  Index block = 0;
  for (const Segment* segment = job.segments; segment != job.segments + job.num_segments;
       ++segment) {
    std::byte* sums = job.sums + Index{segment->line} * job.rows * job.sums_stride;
    bool accumulate = job.accumulate;
    const Index end = block + segment->count;
    do {
      const Index count = smaller(together, end - block);
      for (Index i = 0; i < count; ++i, ++block) {
        group[i] = {values_of(block), dense_of(block), values_of(block + job.values_ahead),
                    dense_of(block + together),
                    job.inputs[block] == job.edge_input ? job.edge_depth : job.depth};
      }
      multiply(job, group, count, sums, accumulate, errands);
      accumulate = true;
    } while (block < end);
  }
  return true;
}

}  // namespace tilemul::cpu::kernels
