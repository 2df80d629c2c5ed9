#pragma once

// The sampled product for blocks that are narrower than a vector. The columns of a register tile
// may come from different blocks of one block row, so that a load of A serves many sums.

#include "cpu/kernel.hpp"
#include "cpu/simd/register_tile.hpp"

namespace tilemul::cpu::kernels {

/// to[i] = the sum of the lanes of vectors[i]. `to` has room for whole vectors.
template <class V, int kCount>
[[gnu::always_inline]] static inline void store_sums(const typename V::Vec* vectors,
                                                     typename V::Scalar* to) {
  if constexpr (requires { V::zip_low(*vectors, *vectors); }) {
    V::store(to, lane_sums<V, smaller(kCount, V::kLanes)>(vectors));
    if constexpr (kCount > V::kLanes)
      store_sums<V, kCount - V::kLanes>(vectors + V::kLanes, to + V::kLanes);
  } else {
    unrolled<kCount>([&](int i) { to[i] = V::sum(vectors[i]); });
  }
}

/// Columns [first, end) in tiles of kColumns. The last tile computes its last column again.
template <class V, int kRows, int kColumns>
[[gnu::flatten, gnu::noinline]] static void sample_column_tiles(const SddmmArgs& args,
                                                                int first_row, int first, int end) {
  using T = typename V::Scalar;
  using Vec = typename V::Vec;
  const Index depth = args.depth;
  const Index out_stride = args.out_row_stride;
  const T* rows[kRows];
  unrolled<kRows>([&](int i) {
    rows[i] = reinterpret_cast<const T*>(args.lhs + (first_row + i) * args.lhs_row_stride);
  });
  for (; first < end; first += kColumns) {
    const auto number = [&](int j) { return smaller(first + j, end - 1); };
    const T* columns[kColumns];
    unrolled<kColumns>(
        [&](int j) { columns[j] = reinterpret_cast<const T*>(args.rhs[number(j)]); });
    // Each of the first tiles brings in one of the next rows.
    const int later_row = first_row + smaller(first / kColumns, kRows - 1);
    const auto* later =
        reinterpret_cast<const T*>(args.later_lhs + later_row * args.lhs_row_stride);
    // With one row, the L2 cache is the limit, and requests would only add to its load.
    constexpr int kAhead = kRows > 1 ? kColumns : 0;
    const T* next[kColumns];
    unrolled<kAhead>([&](int j) {
      next[j] = reinterpret_cast<const T*>(args.rhs[smaller(first + kColumns + j, args.count - 1)]);
    });
    Vec sums[kColumns * kRows];
    unrolled<kColumns * kRows>([&](int at) { sums[at] = Vec{}; });
    const auto add = [&](const auto& load_from) {
      Vec a[kRows];
      unrolled<kRows>([&](int i) { a[i] = in_register(load_from(rows[i])); });
      unrolled<kColumns>([&](int j) {
        const Vec b = kRows > 1 ? in_register(load_from(columns[j])) : load_from(columns[j]);
        unrolled<kRows>([&](int i) { sums[j * kRows + i] = V::fma(b, a[i], sums[j * kRows + i]); });
      });
    };
    Index k = 0;
    for (; k + V::kLanes <= depth; k += V::kLanes) {
      add([&](const T* at) { return V::load(at + k); });
      __builtin_prefetch(later + k, 0, 2);
      unrolled<kAhead>([&](int j) { __builtin_prefetch(next[j] + k); });
    }
    if (k < depth)
      add([&](const T* at) { return load_first<V>(at + k, static_cast<int>(depth - k)); });
    T totals[kColumns * kRows + V::kLanes];
    store_sums<V, kColumns * kRows>(sums, totals);
    unrolled<kColumns>([&](int j) {
      std::byte* out = args.out[number(j)] + first_row * out_stride;
      unrolled<kRows>(
          [&](int i) { *reinterpret_cast<T*>(out + i * out_stride) = totals[j * kRows + i]; });
    });
  }
}

/// Lanes along the depth: a dot product for each element.
template <class V>
static void sample_dots(const SddmmArgs& args) {
  // Sums, a vector of each row and one of a column: 4·4 + 4 + 1 of 32 registers, 2·4 + 2 + 1 of 16.
  constexpr int kMostRows = V::kRegisters / 8;
  constexpr int kColumns = 4;
  if (args.rows == 1) {
    // Two units with a latency of four cycles want eight chains of sums.
    const int wide = (args.count + kColumns - 1) / (2 * kColumns) * 2 * kColumns;
    sample_column_tiles<V, 1, 2 * kColumns>(args, 0, 0, smaller(wide, args.count));
    return sample_column_tiles<V, 1, kColumns>(args, 0, wide, args.count);
  }
  // The strips of a tall block take turns on so many columns, which stay in the L1 cache.
  const int together = args.rows > kMostRows ? 2 * kColumns : args.count;
  for (int first = 0; first < args.count; first += together) {
    for (int row = 0; row < args.rows;) {
      const int rows = even_part(args.rows - row, kMostRows);
      with_constant<kMostRows>(rows, [&](auto height) {
        sample_column_tiles<V, decltype(height)::value, kColumns>(
            args, row, first, smaller(args.count, first + together));
      });
      row += rows;
    }
  }
}

}  // namespace tilemul::cpu::kernels
