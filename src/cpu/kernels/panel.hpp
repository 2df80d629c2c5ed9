#pragma once

// Blocks times a panel of the dense operand. Lanes run along the panel's rows, and the elements of
// a block are broadcast, so a block may have any shape and any strides.

#include "cpu/kernels/grouped.hpp"
#include "cpu/kernels/register_tile.hpp"
#include "cpu/kernels/table.hpp"

namespace tilemul::cpu::kernels {

/// Rows [first_row, first_row + kRows) of the blocks of some segments, which start at `block`.
///
/// Blocks are too short, and too scattered over the panel, for the hardware to prefetch. So each
/// step of the sum requests the same step of a later block, in the values and in the panel.
template <class V, int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] static void multiply_strip(const ProductJob& job,
                                                           const Segment* segments, Index count,
                                                           Index block, int first_row) {
  using Tile = RegisterTile<V, kRows, kVectors>;
  constexpr Index kUnit = sizeof(typename V::Scalar);
  const Index row_stride = job.row_stride;
  const Index depth_stride = job.depth_stride;
  const Index dense_stride = job.dense_stride;
  const Index line_stride = job.depth * dense_stride;
  const auto values_of = [&](Index number) {
    return job.values + (job.places != nullptr ? job.places[number] : number) * job.block_stride;
  };
  for (const Segment* segment = segments; segment != segments + count; ++segment) {
    std::byte* sums = job.sums + (Index{segment->line} * job.rows + first_row) * job.sums_stride;
    Tile tile;
    tile.start(sums, job.accumulate, job.sums_stride);
    for (const Index end = block + segment->count; block < end; ++block) {
      const Index input = job.inputs[block];
      const std::byte* a = values_of(block) + first_row * row_stride;
      const std::byte* b = job.dense + input * line_stride;
      const std::byte* later_a =
          values_of(block + job.values_ahead) + Index{first_row} * job.depth * kUnit;
      const Index to_later_b = (job.inputs[block + job.dense_ahead] - input) * line_stride;
      const std::byte* const stop =
          b + (input == job.edge_input ? job.edge_depth * dense_stride : line_stride);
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
    tile.finish(sums, job.sums_stride);
  }
}

template <class V, int kVectors>
static void multiply_blocks(const ProductJob& job) {
  constexpr int kMostRows = most_tile_rows(V::kRegisters, kVectors);
  // Blocks taller than the register tile are cut into strips, which take turns on each segment
  // while its values are in cache.
  const Index together = job.rows > kMostRows ? 1 : job.num_segments;
  const int strips = (job.rows + kMostRows - 1) / kMostRows;
  const int shortest = job.rows / strips;
  const int taller = job.rows % strips;
  Index block = 0;
  for (Index first = 0; first < job.num_segments; first += together) {
    for (int row = 0, strip = 0; row < job.rows; ++strip) {
      const int rows = shortest + (strip < taller ? 1 : 0);
      with_constant<kMostRows>(rows, [&](auto height) {
        multiply_strip<V, decltype(height)::value, kVectors>(job, job.segments + first, together,
                                                             block, row);
      });
      row += rows;
    }
    block += job.segments[first].count;
  }
}

/// Contiguous squares or columns so small that a loop over one would cost as much as its
/// multiply-adds.
template <class V, int kRows, int kDepth, bool kByColumns, int kVectors, class Input>
[[gnu::flatten, gnu::noinline]] static void multiply_small_blocks(const ProductJob& job,
                                                                  const Input* input) {
  using Tile = RegisterTile<V, kRows, kVectors>;
  constexpr Index kUnit = sizeof(typename V::Scalar);
  constexpr Index kBlockBytes = kUnit * kRows * kDepth;
  constexpr Index kRowStride = kByColumns ? kUnit : kUnit * kDepth;
  constexpr Index kDepthStride = kByColumns ? kUnit * kRows : kUnit;
  constexpr Index kBytesAhead = 1024;
  constexpr Index kBlocksAhead = 16;
  const std::byte* a = job.values;
  const std::byte* const dense = job.dense;
  const Index dense_stride = job.dense_stride;
  std::byte* const all_sums = job.sums;
  const Index sums_stride = job.sums_stride;
  const Index line_bytes = (kRows == 1 ? 1 : job.rows) * sums_stride;
  const bool accumulate = job.accumulate;
  const bool fetches_dense = job.dense_ahead > 0;
  const std::uint32_t short_input = job.edge_depth < kDepth ? job.edge_input : ~0U;
  const Segment* const last = job.segments + job.num_segments;
  for (const Segment* segment = job.segments; segment != last; ++segment) {
    std::byte* sums = all_sums + Index{segment->line} * line_bytes;
    Tile tile;
    tile.start(sums, accumulate, sums_stride);
    __builtin_prefetch(a + kBytesAhead);
    __builtin_prefetch(reinterpret_cast<const std::byte*>(input) + kBytesAhead);
    for (const Input* end = input + segment->count; input != end; ++input, a += kBlockBytes) {
      const std::byte* b = dense + *input * (kDepth * dense_stride);
      const std::byte* later_b = dense + input[kBlocksAhead] * (kDepth * dense_stride);
      const auto step = [&](int k) {
        // Smaller blocks have too few multiply-adds to hide these behind.
        if (kDepth == 3 && fetches_dense) {
          unrolled<(Tile::kRowBytes + kCacheLine - 1) / kCacheLine>([&](int line) {
            __builtin_prefetch(later_b + k * dense_stride + line * kCacheLine);
          });
        }
        tile.add(a + k * kDepthStride, kRowStride,
                 [&](int v) { return b + k * dense_stride + v * sizeof(typename V::Vec); });
      };
      if constexpr (kRows > 1) __builtin_prefetch(a + kBytesAhead);
      if constexpr (kDepth > 1) {
        if (*input == short_input) [[unlikely]] {
          for (int k = 0; k < job.edge_depth; ++k) step(k);
          continue;
        }
      }
      unrolled<kDepth>(step);
    }
    tile.finish(sums, sums_stride);
  }
}

/// Whether there was such a kernel for the job.
template <class V, int kSide, int kVectors>
static bool try_small_blocks(const ProductJob& job) {
  constexpr Index kUnit = sizeof(typename V::Scalar);
  if constexpr (kSide <= most_unrolled_rows(V::kRegisters, kVectors, kSide)) {
    if (job.rows != kSide || job.depth != kSide || job.places != nullptr ||
        job.block_stride != kUnit * kSide * kSide) {
      return false;
    }
    if (job.depth_stride == kUnit && job.row_stride == kSide * kUnit) {
      multiply_small_blocks<V, kSide, kSide, false, kVectors>(job, job.inputs);
      return true;
    }
    if (job.row_stride == kUnit && job.depth_stride == kSide * kUnit) {
      multiply_small_blocks<V, kSide, kSide, true, kVectors>(job, job.inputs);
      return true;
    }
  }
  return false;
}

/// The same for stacks, and for blocks that are one column.
template <class V, int kVectors>
static bool try_columns(const ProductJob& job) {
  constexpr Index kUnit = sizeof(typename V::Scalar);
  constexpr int kTallest = smaller(kTallestStack, most_unrolled_rows(V::kRegisters, kVectors, 1));
  const int height = job.rows * job.stack_height;
  if (job.depth != 1 || height > kTallest || job.places != nullptr ||
      job.block_stride != kUnit * job.rows || (job.rows > 1 && job.row_stride != kUnit)) {
    return false;
  }
  with_constant<kTallest>(height, [&](auto rows) {
    multiply_small_blocks<V, decltype(rows)::value, 1, false, kVectors>(job, job.inputs);
  });
  return true;
}

template <class V, class Input>
static void multiply_elements(const ProductJob& job, const Input* inputs) {
  with_constant<most_element_vectors(sizeof(typename V::Vec))>(job.vectors, [&](auto width) {
    multiply_small_blocks<V, 1, 1, false, decltype(width)::value>(job, inputs);
  });
}

template <class V>
static void multiply_panel(const ProductJob& job) {
  if (job.short_inputs != nullptr) return multiply_elements<V>(job, job.short_inputs);
  if (job.vectors > kMostPanelVectors) return multiply_elements<V>(job, job.inputs);
  if constexpr (requires { V::pinned(typename V::Vec{}); }) {
    if (try_grouped_blocks<V>(job)) return;
  }
  with_constant<kMostPanelVectors>(job.vectors, [&](auto width) {
    constexpr int kVectors = decltype(width)::value;
    static_assert(kLargestSmallSide == 3);
    if (try_columns<V, kVectors>(job) || try_small_blocks<V, 2, kVectors>(job) ||
        try_small_blocks<V, 3, kVectors>(job)) {
      return;
    }
    multiply_blocks<V, kVectors>(job);
  });
}

}  // namespace tilemul::cpu::kernels
