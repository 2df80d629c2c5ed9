#pragma once

// The block products of sparse × sparse. Each sum takes its terms in the order of the depth.

#include "cpu/simd/vectors.hpp"
#include "cpu/spgemm/kernels/args.hpp"

namespace tilemul::cpu::kernels {

template <class T, int kSide>
static void multiply_small_squares(const SpgemmArgs& args) {
  constexpr int kWidth = kSide == 2 ? 2 : 4;
  constexpr int kArea = kSide * kSide;
  using Row = VectorOf<T, kWidth * sizeof(T)>;
  const T* const values = reinterpret_cast<const T*>(args.b_values);
  const std::int32_t* const indices = args.b_indices;
  const std::int32_t* const slots = args.slots;
  const Index origin = args.origin;
  T* const all_sums = reinterpret_cast<T*>(args.sums);
  for (const SpgemmRun* run = args.runs; run != args.runs + args.count; ++run) {
    Row a[kArea];
    unrolled<kArea>([&](int i) { a[i] = reinterpret_cast<const T*>(run->a)[i] - Row{}; });
    for (Index number = run->b.begin, end = run->b.end; number < end; ++number) {
      const T* block = values + number * kArea;
      Row b[kSide];
      // A row of three is loaded with the next element, into an unused lane. The last row has no
      // next element, so it loads the previous one and shifts down.
      unrolled<kSide>([&](int k) {
        __builtin_memcpy(&b[k], block + smaller(k * kSide, kArea - kWidth), sizeof(Row));
      });
      if constexpr (kSide == 3) b[2] = __builtin_shufflevector(b[2], b[2], 1, 2, 3, 3);
      T* sums = all_sums + Index{slots[indices[number] - origin]} * kSide * kWidth;
      unrolled<kSide>([&](int i) {
        Row sum;
        __builtin_memcpy(&sum, sums + i * kWidth, sizeof sum);
        unrolled<kSide>([&](int k) { sum += a[i * kSide + k] * b[k]; });
        __builtin_memcpy(sums + i * kWidth, &sum, sizeof sum);
      });
    }
  }
}

/// Computes the register tile at row `top` and column `left`, for every product of a run.
template <class V, int kRows, int kVectors>
static void multiply_block_tiles(const SpgemmArgs& args, const SpgemmRun& run, int top, int left) {
  using T = typename V::Scalar;
  const Index depth = args.depth;
  const Index cols = args.cols;
  const Index width = sums_width(args, V::kLanes);
  const int last_lanes = smaller(args.cols - left - (kVectors - 1) * V::kLanes, V::kLanes);
  const T* const a = reinterpret_cast<const T*>(run.a) + top * depth;
  for (Index number = run.b.begin; number < run.b.end; ++number) {
    const T* b = reinterpret_cast<const T*>(args.b_values) + number * depth * cols + left;
    const Index slot = args.slots[args.b_indices[number] - args.origin];
    T* sums = reinterpret_cast<T*>(args.sums) + (slot * args.rows + top) * width + left;
    typename V::Vec tile[kRows * kVectors];
    const auto place = [&](int at) {
      return sums + at / kVectors * width + at % kVectors * V::kLanes;
    };
    unrolled<kRows * kVectors>([&](int at) { tile[at] = V::load(place(at)); });
    for (Index k = 0; k < depth; ++k, b += cols) {
      typename V::Vec row[kVectors];
      unrolled<kVectors>([&](int v) {
        row[v] = v + 1 < kVectors ? V::load(b + v * V::kLanes)
                                  : load_first<V>(b + v * V::kLanes, last_lanes);
      });
      unrolled<kRows>([&](int i) {
        const auto factor = V::splat(a[i * depth + k]);
        unrolled<kVectors>([&](int v) {
          tile[i * kVectors + v] = V::fma(row[v], factor, tile[i * kVectors + v]);
        });
      });
    }
    unrolled<kRows * kVectors>([&](int at) { V::store(place(at), tile[at]); });
  }
}

template <class V>
static void multiply_blocks(const SpgemmArgs& args) {
  using T = typename V::Scalar;
  if constexpr (!ComplexElement<T>) {
    if (is_small_square(args)) {
      if (args.rows == 2) return multiply_small_squares<T, 2>(args);
      if (args.rows == 3) return multiply_small_squares<T, 3>(args);
      return multiply_small_squares<T, 4>(args);
    }
  }
  // Two vectors of sums for each row, two of B, a factor and a mask: 16 registers, or 20 of 32.
  constexpr int kMostRows = bounded_rows<V>(V::kRegisters == 32 ? 8 : 6);
  for (const SpgemmRun* run = args.runs; run != args.runs + args.count; ++run) {
    for (int top = 0, rows = 0; top < args.rows; top += rows) {
      rows = even_part(args.rows - top, kMostRows);
      with_constant<kMostRows>(rows, [&]<int kRows>(Constant<kRows>) {
        int left = 0;
        for (; args.cols - left > V::kLanes; left += 2 * V::kLanes)
          multiply_block_tiles<V, kRows, 2>(args, *run, top, left);
        if (left < args.cols) multiply_block_tiles<V, kRows, 1>(args, *run, top, left);
      });
    }
  }
}

}  // namespace tilemul::cpu::kernels
