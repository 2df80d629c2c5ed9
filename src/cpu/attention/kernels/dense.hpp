#pragma once

// A small dense product: the step that attention is made of.

#include "cpu/primitives.hpp"
#include "cpu/simd/register_tile.hpp"

namespace tilemul::cpu::kernels {

template <class V, int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] static void multiply_dense_tile(const DenseArgs& args,
                                                                int first_row, Index offset) {
  using Tile = RegisterTile<V, kRows, kVectors>;
  constexpr Index kVectorBytes = sizeof(typename V::Vec);
  const Index row_stride = args.lhs_row_stride;
  const Index lhs_step = args.lhs_depth_stride;
  const Index rhs_step = args.rhs_stride;
  const Index out_stride = args.out_stride;
  const std::byte* a = args.lhs + first_row * row_stride;
  const std::byte* b = args.rhs + offset;
  std::byte* out = args.out + first_row * out_stride + offset;
  Tile tile;
  tile.clear();
  if (args.accumulate) {
    Tile::each(
        [&](int i, int v) { tile.sums[i][v] = load<V>(out + i * out_stride + v * kVectorBytes); });
  }
#pragma GCC unroll 2
  for (Index steps = args.depth; steps > 0; --steps, a += lhs_step, b += rhs_step) {
    tile.add(a, row_stride, [&](int v) { return b + v * kVectorBytes; });
  }
  Tile::each(
      [&](int i, int v) { store<V>(out + i * out_stride + v * kVectorBytes, tile.sums[i][v]); });
}

template <class V>
static void multiply_dense(const DenseArgs& args) {
  // A tile is 6 rows × 4 vectors with 32 registers, and 4 × 3 with 16.
  constexpr int kMostVectors = V::kRegisters >= 32 ? 4 : 3;
  for (int vector = 0; vector < args.vectors;) {
    const int vectors = even_part(args.vectors - vector, kMostVectors);
    with_constant<kMostVectors>(vectors, [&](auto width) {
      constexpr int kVectors = decltype(width)::value;
      constexpr int kMostRows = most_tile_rows(V::kRegisters, kVectors);
      for (int row = 0; row < args.rows;) {
        // Only the last two tiles get even heights, which saves a division for each of the others.
        const int left = args.rows - row;
        const int rows = left >= 2 * kMostRows ? kMostRows
                         : left > kMostRows    ? (left + 1) / 2
                                               : left;
        with_constant<kMostRows>(rows, [&](auto height) {
          multiply_dense_tile<V, decltype(height)::value, kVectors>(
              args, row, vector * Index{sizeof(typename V::Vec)});
        });
        row += rows;
      }
    });
    vector += vectors;
  }
}

}  // namespace tilemul::cpu::kernels
