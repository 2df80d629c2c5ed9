#pragma once

// The sampled product. The strips of a register tile may come from different blocks of one block
// row, so narrow blocks fill the registers as well as wide ones.

#include "cpu/kernel.hpp"
#include "cpu/simd/register_tile.hpp"

namespace tilemul::cpu::kernels {

/// Computes one register tile. At each step it prefetches the same step of the strips in `later`.
template <class V, int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] static void sample_strip_tile(const SddmmArgs& args, int first_row,
                                                              int first_strip,
                                                              const std::byte* const (&later)[2]) {
  using Tile = RegisterTile<V, kRows, kVectors>;
  const Index row_stride = args.lhs_row_stride;
  const Index lhs_step = args.lhs_depth_stride;
  const Index rhs_step = args.rhs_depth_stride;
  const Index out_stride = args.out_row_stride;
  const std::byte* a = args.lhs + first_row * row_stride;
  const std::byte* strips[kVectors];
  unrolled<kVectors>([&](int v) { strips[v] = args.rhs[first_strip + v]; });
  const auto target = [&](int i, int v) {
    return reinterpret_cast<typename V::Scalar*>(args.out[first_strip + v] +
                                                 (first_row + i) * out_stride);
  };
  if (!args.streams) Tile::each([&](int i, int v) { __builtin_prefetch(target(i, v), 1); });
  const std::byte* const one = later[0];
  const std::byte* const other = later[1];
  Tile tile;
  tile.clear();
  for (Index offset = 0, end = args.depth * rhs_step; offset != end; offset += rhs_step) {
    tile.add(a, row_stride, [&](int v) { return strips[v] + offset; });
    __builtin_prefetch(one + offset);
    __builtin_prefetch(other + offset);
    a += lhs_step;
  }
  if constexpr (requires { V::stream(target(0, 0), tile.sums[0][0]); }) {
    if (args.streams)
      return Tile::each([&](int i, int v) { V::stream(target(i, v), tile.sums[i][v]); });
  }
  unrolled<kVectors>([&](int v) {
    std::byte* out = args.out[first_strip + v] + first_row * out_stride;
    unrolled<kRows>([&](int i) { store<V>(out + i * out_stride, tile.sums[i][v]); });
  });
}

/// Lanes run along the rows of the blocks. The kernel reads and writes only whole vectors.
template <class V>
static void sample_strips(const SddmmArgs& args) {
  // This gives tiles of 8×3 with 32 registers and 4×3 with 16, which divide the usual block sides.
  constexpr int kMostVectors = 3;
  for (int strip = 0; strip < args.count;) {
    const int strips = even_part(args.count - strip, kMostVectors);
    with_constant<kMostVectors>(strips, [&](auto width) {
      constexpr int kVectors = decltype(width)::value;
      constexpr int kMostRows = most_tile_rows(V::kRegisters, kVectors);
      // Each tile that works on these strips prefetches two of the next strips.
      const int last = smaller(args.count, strip + kVectors + kMostVectors) - 1;
      for (int row = 0, next = strip + kVectors; row < args.rows; next += 2) {
        const int rows = even_part(args.rows - row, kMostRows);
        const auto ahead = [&](int number) { return args.rhs[number <= last ? number : strip]; };
        with_constant<kMostRows>(rows, [&](auto height) {
          sample_strip_tile<V, decltype(height)::value, kVectors>(args, row, strip,
                                                                  {ahead(next), ahead(next + 1)});
        });
        row += rows;
      }
    });
    strip += strips;
  }
}

}  // namespace tilemul::cpu::kernels
