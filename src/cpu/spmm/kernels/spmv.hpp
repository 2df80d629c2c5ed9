#pragma once

// Blocks times one column. Each value is used once, so memory is the limit: values are read in
// their stored type and orientation, with the lanes along whichever side of a block is contiguous.

#include "cpu/spmm/kernels/blocks.hpp"
#include "matrix/scalar.hpp"

namespace tilemul::cpu::kernels {

/// Calls body(block's first value, its piece of the column, its depth) for a run of blocks.
template <class V, class Body>
[[gnu::always_inline]] static inline void for_blocks(const SpmmArgs& args, Index first, Index end,
                                                     const Body& body) {
  const auto* column = reinterpret_cast<const typename V::Scalar*>(args.dense);
  for (Index block = first; block < end; ++block) {
    const std::uint32_t input = args.inputs[block];
    body(values_of(args, block), column + Index{input} * args.depth,
         input == args.edge_input ? args.edge_depth : args.depth);
  }
}

/// Computes a dot product for each of kRows rows, with the lanes along the summed side.
template <class V, class Stored, int kRows>
[[gnu::flatten, gnu::noinline]] static void dot_rows(const SpmmArgs& args, Index first, Index end,
                                                     int first_row, typename V::Scalar* sums) {
  using Vec = typename V::Vec;
  const Index stride = args.row_stride;
  Vec dots[kRows] = {};
  for_blocks<V>(args, first, end, [&](const std::byte* block, const auto* x, int depth) {
    const auto row = [&](int i) {
      return reinterpret_cast<const Stored*>(block + (first_row + i) * stride);
    };
    int k = 0;
    for (; k + V::kLanes <= depth; k += V::kLanes) {
      const Vec piece = V::load(x + k);
      unrolled<kRows>([&](int i) { dots[i] = V::fma(V::load(row(i) + k), piece, dots[i]); });
    }
    if (k == depth) return;
    const Vec piece = load_first<V>(x + k, depth - k);
    unrolled<kRows>(
        [&](int i) { dots[i] = V::fma(load_first<V>(row(i) + k, depth - k), piece, dots[i]); });
  });
  unrolled<kRows>([&](int i) {
    sums[i] = V::sum(dots[i]) + (args.accumulate ? sums[i] : typename V::Scalar{});
  });
}

/// Adds up the blocks' columns, with the lanes along the output's side. `rows` fit in one vector.
template <class V, class Stored>
[[gnu::flatten, gnu::noinline]] static void add_columns(const SpmmArgs& args, Index first,
                                                        Index end, int first_row, int rows,
                                                        typename V::Scalar* sums) {
  using Vec = typename V::Vec;
  // Four chains hide the latency of the multiply-add.
  constexpr int kChains = 4;
  const Index stride = args.depth_stride;
  Vec chains[kChains] = {};
  if (args.accumulate) chains[0] = load_first<V>(sums, rows);
  for_blocks<V>(args, first, end, [&](const std::byte* block, const auto* x, int depth) {
    const auto add = [&](int k, Vec& chain) {
      const auto* column = reinterpret_cast<const Stored*>(block + k * stride) + first_row;
      chain = V::fma(load_first<V>(column, rows), V::splat(x[k]), chain);
    };
    int k = 0;
    for (; k + kChains <= depth; k += kChains) {
      unrolled<kChains>([&](int i) { add(k + i, chains[i]); });
    }
    unrolled<kChains - 1>([&](int i) {
      if (k + i < depth) add(k + i, chains[i]);
    });
  });
  store_first<V>(sums, (chains[0] + chains[1]) + (chains[2] + chains[3]), rows);
}

/// Each vector of a block needs a permutation and a sum, so five take 10 of 16 registers.
inline constexpr int kMostFlatVectors = 5;

/// Loads each small block as it is stored, into kVectors vectors. A permutation gives each lane its
/// element of the column. The lanes that belong to one row are added up once for each segment.
template <class V, class Stored, int kVectors>
[[gnu::flatten, gnu::noinline]] static void multiply_flat_blocks(const SpmmArgs& args) {
  using T = typename V::Scalar;
  using Vec = typename V::Vec;
  constexpr int kLanes = V::kLanes;
  const int rows = args.rows;
  const int depth = args.depth;
  const int in_last = rows * depth - (kVectors - 1) * kLanes;
  const Index row_step = args.row_stride / Index{sizeof(Stored)};
  const Index depth_step = args.depth_stride / Index{sizeof(Stored)};

  T steps[kVectors * kLanes] = {};
  for (int i = 0; i < rows; ++i) {
    for (int k = 0; k < depth; ++k) steps[i * row_step + k * depth_step] = static_cast<T>(k);
  }
  decltype(V::permutation(Vec{})) permutations[kVectors];
  unrolled<kVectors>([&](int v) { permutations[v] = V::permutation(V::load(steps + v * kLanes)); });

  Index first = 0;
  for (Index s = 0; s < args.num_segments; ++s) {
    const Index end = first + args.segments[s].count;
    Vec products[kVectors] = {};
    for_blocks<V>(args, first, end, [&](const std::byte* block, const T* x, int valid) {
      const auto* values = reinterpret_cast<const Stored*>(block);
      const auto add = [&](Vec column, const auto& without_padding) {
        unrolled<kVectors>([&](int v) {
          const Vec some = v + 1 < kVectors ? V::load(values + v * kLanes)
                                            : load_first<V>(values + v * kLanes, in_last);
          products[v] =
              V::fma(without_padding(some, v), V::permute(column, permutations[v]), products[v]);
        });
      };
      if (valid == depth) [[likely]] {
        add(load_first<V>(x, depth), [](Vec some, int) { return some; });
      } else {
        add(load_first<V>(x, valid), [&](Vec some, int v) {
          return V::load(steps + v * kLanes) < static_cast<T>(valid) ? some : Vec{};
        });
      }
    });
    first = end;

    T lanes[kVectors * kLanes];
    unrolled<kVectors>([&](int v) { V::store(lanes + v * kLanes, products[v]); });
    T* sums = reinterpret_cast<T*>(args.sums) + Index{args.segments[s].row} * rows;
    for (int i = 0; i < rows; ++i) {
      T sum = args.accumulate ? sums[i] : 0;
      for (int k = 0; k < depth; ++k) sum += lanes[i * row_step + k * depth_step];
      sums[i] = sum;
    }
  }
}

[[maybe_unused]] static bool accepts_flat(const SpmmCase& given) {
  const int area = given.rows * given.depth;
  return area > 1 && given.depth < given.lanes && given.rows < given.lanes &&
         area <= kMostFlatVectors * given.lanes;
}

template <class V, class Stored>
static void multiply_flat(const SpmmArgs& args) {
  with_constant<kMostFlatVectors>(
      (args.rows * args.depth + V::kLanes - 1) / V::kLanes,
      [&](auto vectors) { multiply_flat_blocks<V, Stored, decltype(vectors)::value>(args); });
}

/// Calls body(first block, end block, first row, its sums) for each strip of each segment. The body
/// returns the number of rows that it took.
template <class V, class Body>
[[gnu::always_inline]] static inline void for_strips(const SpmmArgs& args, const Body& body) {
  Index first = 0;
  for (Index s = 0; s < args.num_segments; ++s) {
    const Index end = first + args.segments[s].count;
    auto* sums =
        reinterpret_cast<typename V::Scalar*>(args.sums) + Index{args.segments[s].row} * args.rows;
    for (int row = 0; row < args.rows;) row += body(first, end, row, sums + row);
    first = end;
  }
}

[[maybe_unused]] static bool accepts_dots(const SpmmCase& given) {
  return given.depth > 1 && (!given.by_columns || given.rows == 1);
}

template <class V, class Stored>
static void multiply_dots(const SpmmArgs& args) {
  constexpr int kMostRows = bounded_rows<V>(8);
  for_strips<V>(args, [&](Index first, Index end, int row, typename V::Scalar* sums) {
    const int rows = even_part(args.rows - row, kMostRows);
    with_constant<kMostRows>(rows, [&](auto height) {
      dot_rows<V, Stored, decltype(height)::value>(args, first, end, row, sums);
    });
    return rows;
  });
}

[[maybe_unused]] static bool accepts_axpy(const SpmmCase& given) {
  return given.rows > 1 && !accepts_dots(given);
}

template <class V, class Stored>
static void multiply_axpy(const SpmmArgs& args) {
  for_strips<V>(args, [&](Index first, Index end, int row, typename V::Scalar* sums) {
    const int rows = smaller(V::kLanes, args.rows - row);
    add_columns<V, Stored>(args, first, end, row, rows, sums);
    return rows;
  });
}

}  // namespace tilemul::cpu::kernels
