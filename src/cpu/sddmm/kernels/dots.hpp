#pragma once

// The sampled product for blocks that are narrower than a vector.

#include "cpu/kernel.hpp"
#include "cpu/simd/register_tile.hpp"

namespace tilemul::cpu::kernels {

inline constexpr int kSampledColumns = 4;

template <class V, int kRows>
[[gnu::flatten, gnu::noinline]] static void sample_column_tiles(const SddmmArgs& args,
                                                                int first_row) {
  using T = typename V::Scalar;
  using Tile = RegisterTile<V, kRows, kSampledColumns>;
  const Index depth = args.depth;
  const auto row = [&](int i) {
    return reinterpret_cast<const T*>(args.lhs + (first_row + i) * args.lhs_row_stride);
  };
  for (int first = 0; first < args.count; first += kSampledColumns) {
    // Past the last column, the tile computes that one again.
    const auto number = [&](int j) { return smaller(first + j, args.count - 1); };
    const T* columns[kSampledColumns];
    unrolled<kSampledColumns>(
        [&](int j) { columns[j] = reinterpret_cast<const T*>(args.rhs[number(j)]); });
    Tile tile;
    tile.clear();
    const auto add = [&](const auto& load_from) {
      typename V::Vec a[kRows];
      unrolled<kRows>([&](int i) { a[i] = load_from(row(i)); });
      unrolled<kSampledColumns>([&](int j) {
        const typename V::Vec b = load_from(columns[j]);
        unrolled<kRows>([&](int i) { tile.sums[i][j] = V::fma(a[i], b, tile.sums[i][j]); });
      });
    };
    Index k = 0;
    for (; k + V::kLanes <= depth; k += V::kLanes)
      add([&](const T* at) { return V::load(at + k); });
    if (k < depth)
      add([&](const T* at) { return load_first<V>(at + k, static_cast<int>(depth - k)); });
    Tile::each([&](int i, int j) {
      *reinterpret_cast<T*>(args.out[number(j)] + (first_row + i) * args.out_row_stride) =
          V::sum(tile.sums[i][j]);
    });
  }
}

/// Lanes along the depth: a dot product for each element.
template <class V>
static void sample_dots(const SddmmArgs& args) {
  // Sums, a vector of each row and one of a column: 4·4 + 4 + 1 of 32 registers, 2·4 + 2 + 1 of 16.
  constexpr int kMostRows = V::kRegisters / 8;
  for (int row = 0; row < args.rows;) {
    const int rows = even_part(args.rows - row, kMostRows);
    with_constant<kMostRows>(
        rows, [&](auto height) { sample_column_tiles<V, decltype(height)::value>(args, row); });
    row += rows;
  }
}

}  // namespace tilemul::cpu::kernels
