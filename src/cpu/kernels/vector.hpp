#pragma once

// Blocks times one column. Each value is used once, so memory is the limit: values are read in
// their stored type and orientation, with the lanes along whichever side of a block is contiguous.

#include "cpu/kernels/table.hpp"
#include "cpu/kernels/vector_small.hpp"
#include "cpu/kernels/vectors.hpp"
#include "matrix/scalar.hpp"

namespace tilemul::cpu::kernels {

/// Calls body(block's first value, its piece of the column, its depth) for a run of blocks.
template <class V, class Body>
[[gnu::always_inline]] static inline void for_blocks(const ProductJob& job, Index first, Index end,
                                                     const Body& body) {
  const auto* column = reinterpret_cast<const typename V::Scalar*>(job.dense);
  for (Index block = first; block < end; ++block) {
    const std::uint32_t input = job.inputs[block];
    body(job.values + (job.places != nullptr ? job.places[block] : block) * job.block_stride,
         column + Index{input} * job.depth, input == job.edge_input ? job.edge_depth : job.depth);
  }
}

/// Lanes along the summed side: a dot product for each of kRows rows.
template <class V, class Stored, int kRows>
[[gnu::flatten, gnu::noinline]] static void dot_rows(const ProductJob& job, Index first, Index end,
                                                     int first_row, typename V::Scalar* sums) {
  using Vec = typename V::Vec;
  const Index stride = job.row_stride;
  Vec dots[kRows] = {};
  for_blocks<V>(job, first, end, [&](const std::byte* block, const auto* x, int depth) {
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
  unrolled<kRows>([&](int i) { sums[i] = V::sum(dots[i]) + (job.accumulate ? sums[i] : 0); });
}

/// Lanes along the output's side: `rows` of them, at most one vector.
template <class V, class Stored>
[[gnu::flatten, gnu::noinline]] static void add_columns(const ProductJob& job, Index first,
                                                        Index end, int first_row, int rows,
                                                        typename V::Scalar* sums) {
  using Vec = typename V::Vec;
  // Four chains hide the latency of the multiply-add.
  constexpr int kChains = 4;
  const Index stride = job.depth_stride;
  Vec chains[kChains] = {};
  if (job.accumulate) chains[0] = load_first<V>(sums, rows);
  for_blocks<V>(job, first, end, [&](const std::byte* block, const auto* x, int depth) {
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

/// Small blocks as they lie in memory, in kVectors vectors: each lane meets its element of the
/// column through a permutation, and the lanes of a row are added up once for each segment.
template <class V, class Stored, int kVectors>
[[gnu::flatten, gnu::noinline]] static void multiply_flat_blocks(const ProductJob& job) {
  using T = typename V::Scalar;
  using Vec = typename V::Vec;
  constexpr int kLanes = V::kLanes;
  const int rows = job.rows;
  const int depth = job.depth;
  const int in_last = rows * depth - (kVectors - 1) * kLanes;
  const Index row_step = job.row_stride / Index{sizeof(Stored)};
  const Index depth_step = job.depth_stride / Index{sizeof(Stored)};

  T steps[kVectors * kLanes] = {};
  for (int i = 0; i < rows; ++i) {
    for (int k = 0; k < depth; ++k) steps[i * row_step + k * depth_step] = static_cast<T>(k);
  }
  decltype(V::permutation(Vec{})) permutations[kVectors];
  unrolled<kVectors>([&](int v) { permutations[v] = V::permutation(V::load(steps + v * kLanes)); });

  Index first = 0;
  for (Index s = 0; s < job.num_segments; ++s) {
    const Index end = first + job.segments[s].count;
    Vec products[kVectors] = {};
    for_blocks<V>(job, first, end, [&](const std::byte* block, const T* x, int valid) {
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
    T* sums = reinterpret_cast<T*>(job.sums) + Index{job.segments[s].line} * rows;
    for (int i = 0; i < rows; ++i) {
      T sum = job.accumulate ? sums[i] : 0;
      for (int k = 0; k < depth; ++k) sum += lanes[i * row_step + k * depth_step];
      sums[i] = sum;
    }
  }
}

template <class V, class Stored>
static void multiply_blocks_by_vector(const ProductJob& job) {
  constexpr int kMostRows = 8;
  if (is_flat(job.rows, job.depth, V::kLanes)) {
    return with_constant<kMostFlatVectors>(
        (job.rows * job.depth + V::kLanes - 1) / V::kLanes,
        [&](auto vectors) { multiply_flat_blocks<V, Stored, decltype(vectors)::value>(job); });
  }
  const bool dots = job.depth_stride == sizeof(Stored) && job.depth > 1;
  Index first = 0;
  for (Index s = 0; s < job.num_segments; ++s) {
    const Index end = first + job.segments[s].count;
    auto* sums =
        reinterpret_cast<typename V::Scalar*>(job.sums) + Index{job.segments[s].line} * job.rows;
    for (int row = 0; row < job.rows;) {
      const int rows =
          dots ? even_part(job.rows - row, kMostRows) : smaller(V::kLanes, job.rows - row);
      if (dots) {
        with_constant<kMostRows>(rows, [&](auto height) {
          dot_rows<V, Stored, decltype(height)::value>(job, first, end, row, sums + row);
        });
      } else {
        add_columns<V, Stored>(job, first, end, row, rows, sums + row);
      }
      row += rows;
    }
    first = end;
  }
}

template <class V>
static void multiply_vector(const ProductJob& job) {
  if (job.short_inputs != nullptr) return multiply_elements_by_vector<V>(job, job.short_inputs);
  if (job.rows == 1 && job.depth == 1) return multiply_elements_by_vector<V>(job, job.inputs);
  if constexpr (sizeof(typename V::Scalar) == 4) {
    if (job.values_dtype == DType::float16) return multiply_blocks_by_vector<V, Float16>(job);
    if (job.values_dtype == DType::bfloat16) return multiply_blocks_by_vector<V, BFloat16>(job);
  }
  using T = typename V::Scalar;
  if (is_in_quads(job.rows, job.depth)) {
    return with_constant<kLargestQuadSide>(job.rows, [&](auto side) {
      constexpr int kSide = decltype(side)::value;
      if constexpr (is_in_quads(kSide, kSide)) multiply_small_blocks_by_vector<T, kSide>(job);
    });
  }
  multiply_blocks_by_vector<V, T>(job);
}

}  // namespace tilemul::cpu::kernels
