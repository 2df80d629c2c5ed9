#pragma once

// The sampled product. The strips of a register tile may come from different blocks of one block
// row, so narrow blocks fill the registers as well as wide ones.

#include "cpu/kernels/register_tile.hpp"
#include "cpu/kernels/table.hpp"

namespace tilemul::cpu::kernels {

/// `later` holds the strips to prefetch, step for step, for a later tile.
template <class V, int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] static void sample_strip_tile(const SampledJob& job, int first_row,
                                                              int first_strip,
                                                              const std::byte* const (&later)[2]) {
  using Tile = RegisterTile<V, kRows, kVectors>;
  const Index row_stride = job.lhs_row_stride;
  const Index lhs_step = job.lhs_depth_stride;
  const Index rhs_step = job.rhs_depth_stride;
  const Index out_stride = job.out_row_stride;
  const std::byte* a = job.lhs + first_row * row_stride;
  const std::byte* strips[kVectors];
  unrolled<kVectors>([&](int v) { strips[v] = job.rhs[first_strip + v]; });
  const auto target = [&](int i, int v) {
    return reinterpret_cast<typename V::Scalar*>(job.out[first_strip + v] +
                                                 (first_row + i) * out_stride);
  };
  if (!job.streams) Tile::each([&](int i, int v) { __builtin_prefetch(target(i, v), 1); });
  const std::byte* const one = later[0];
  const std::byte* const other = later[1];
  Tile tile;
  tile.clear();
  for (Index offset = 0, end = job.depth * rhs_step; offset != end; offset += rhs_step) {
    tile.add(a, row_stride, [&](int v) { return strips[v] + offset; });
    __builtin_prefetch(one + offset);
    __builtin_prefetch(other + offset);
    a += lhs_step;
  }
  if constexpr (requires { V::stream(target(0, 0), tile.sums[0][0]); }) {
    if (job.streams)
      return Tile::each([&](int i, int v) { V::stream(target(i, v), tile.sums[i][v]); });
  }
  unrolled<kVectors>([&](int v) {
    std::byte* out = job.out[first_strip + v] + first_row * out_stride;
    unrolled<kRows>([&](int i) { store<V>(out + i * out_stride, tile.sums[i][v]); });
  });
}

/// Lanes along the rows of the blocks. Whole vectors are read and written.
template <class V>
static void sample_strips(const SampledJob& job) {
  // 8×3 with 32 registers and 4×3 with 16 divide the usual block sides.
  constexpr int kMostVectors = 3;
  for (int strip = 0; strip < job.count;) {
    const int strips = even_part(job.count - strip, kMostVectors);
    with_constant<kMostVectors>(strips, [&](auto width) {
      constexpr int kVectors = decltype(width)::value;
      constexpr int kMostRows = most_tile_rows(V::kRegisters, kVectors);
      // The tiles that share these strips bring in the next ones, two each.
      const int last = smaller(job.count, strip + kVectors + kMostVectors) - 1;
      for (int row = 0, next = strip + kVectors; row < job.rows; next += 2) {
        const int rows = even_part(job.rows - row, kMostRows);
        const auto ahead = [&](int number) { return job.rhs[number <= last ? number : strip]; };
        with_constant<kMostRows>(rows, [&](auto height) {
          sample_strip_tile<V, decltype(height)::value, kVectors>(job, row, strip,
                                                                  {ahead(next), ahead(next + 1)});
        });
        row += rows;
      }
    });
    strip += strips;
  }
}

inline constexpr int kSampledColumns = 4;

template <class V, int kRows>
[[gnu::flatten, gnu::noinline]] static void sample_column_tiles(const SampledJob& job,
                                                                int first_row) {
  using T = typename V::Scalar;
  using Tile = RegisterTile<V, kRows, kSampledColumns>;
  const Index depth = job.depth;
  const auto row = [&](int i) {
    return reinterpret_cast<const T*>(job.lhs + (first_row + i) * job.lhs_row_stride);
  };
  for (int first = 0; first < job.count; first += kSampledColumns) {
    // Past the last column, the tile computes that one again.
    const auto number = [&](int j) { return smaller(first + j, job.count - 1); };
    const T* columns[kSampledColumns];
    unrolled<kSampledColumns>(
        [&](int j) { columns[j] = reinterpret_cast<const T*>(job.rhs[number(j)]); });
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
      *reinterpret_cast<T*>(job.out[number(j)] + (first_row + i) * job.out_row_stride) =
          V::sum(tile.sums[i][j]);
    });
  }
}

/// Lanes along the depth: a dot product for each element.
template <class V>
static void sample_columns(const SampledJob& job) {
  // Sums, a vector of each row and one of a column: 4·4 + 4 + 1 of 32 registers, 2·4 + 2 + 1 of 16.
  constexpr int kMostRows = V::kRegisters / 8;
  for (int row = 0; row < job.rows;) {
    const int rows = even_part(job.rows - row, kMostRows);
    with_constant<kMostRows>(
        rows, [&](auto height) { sample_column_tiles<V, decltype(height)::value>(job, row); });
    row += rows;
  }
}

}  // namespace tilemul::cpu::kernels
