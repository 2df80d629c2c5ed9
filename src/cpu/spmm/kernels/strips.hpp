#pragma once

// Blocks times a panel of the dense operand. Lanes run along the panel's rows, and the elements of
// a block are broadcast, so a block may have any shape and any strides.

#include "cpu/simd/prefetcher.hpp"
#include "cpu/spmm/kernels/blocks.hpp"

namespace tilemul::cpu::kernels {

/// Multiplies rows [first_row, first_row + kRows) of each block in `count` segments. The first
/// segment starts at `block`.
///
/// Blocks are too short, and too scattered over the panel, for the hardware to prefetch. So each
/// step of the sum requests the same step of a later block, in the values and in the panel.
template <class V, int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] static void multiply_strip(const SpmmArgs& args,
                                                           const Segment* segments, Index count,
                                                           Index block, int first_row,
                                                           Prefetcher& output) {
  using Tile = RegisterTile<V, kRows, kVectors>;
  constexpr Index kUnit = sizeof(typename V::Scalar);
  const Index row_stride = args.row_stride;
  const Index depth_stride = args.depth_stride;
  const Index dense_stride = args.dense_stride;
  const Index input_stride = args.depth * dense_stride;

  for (const Segment* segment = segments; segment != segments + count; ++segment) {
    std::byte* sums = args.sums + (Index{segment->row} * args.rows + first_row) * args.sums_stride;
    Tile tile;
    tile.start(sums, args.accumulate, args.sums_stride);
    for (const Index end = block + segment->count; block < end; ++block) {
      output.take_turn();
      const Index input = args.inputs[block];
      const std::byte* a = values_of(args, block) + first_row * row_stride;
      const std::byte* b = args.dense + input * input_stride;
      const std::byte* later_a =
          values_of(args, block + args.values_ahead) + Index{first_row} * args.depth * kUnit;
      const Index to_later_b = (args.inputs[block + args.dense_ahead] - input) * input_stride;
      const std::byte* const stop =
          b + (input == args.edge_input ? args.edge_depth * dense_stride : input_stride);
      do {
        tile.add(a, row_stride, [&](int v) { return b + v * sizeof(typename V::Vec); });
        __builtin_prefetch(later_a);
        unrolled<(Tile::kRowBytes + kCacheLine - 1) / kCacheLine>(
            [&](int line) { __builtin_prefetch(b + to_later_b + line * kCacheLine); });
        a += depth_stride;
        b += dense_stride;
        later_a += kRows * kUnit;
      } while (b != stop);
    }
    tile.finish(sums, args.sums_stride);
  }
}

template <class V, int kVectors>
static void multiply_in_strips(const SpmmArgs& args) {
  constexpr int kMostRows = bounded_rows<V>(most_tile_rows(V::kRegisters, kVectors));
  // Blocks taller than the register tile are cut into strips, which take turns on each segment
  // while its values are in cache.
  const Index together = args.rows > kMostRows ? 1 : args.num_segments;
  const int strips = (args.rows + kMostRows - 1) / kMostRows;
  const int shortest = args.rows / strips;
  const int taller = args.rows % strips;
  Prefetcher output(args.hints[0], args.num_blocks * strips + 1);
  Index block = 0;
  for (Index first = 0; first < args.num_segments; first += together) {
    for (int row = 0, strip = 0; row < args.rows; ++strip) {
      const int rows = shortest + (strip < taller ? 1 : 0);
      with_constant<kMostRows>(rows, [&](auto height) {
        multiply_strip<V, decltype(height)::value, kVectors>(args, args.segments + first, together,
                                                             block, row, output);
      });
      row += rows;
    }
    block += args.segments[first].count;
  }
}

template <class V>
static void multiply_strips(const SpmmArgs& args) {
  with_constant<bounded_vectors<V>(kMostPanelVectors)>(
      args.vectors, [&](auto width) { multiply_in_strips<V, decltype(width)::value>(args); });
}

}  // namespace tilemul::cpu::kernels
