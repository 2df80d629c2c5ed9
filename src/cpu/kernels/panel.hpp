#pragma once

// Blocks times a panel of the dense operand. Lanes run along the panel's rows, and the elements of
// a block are broadcast, so a block may have any shape and any strides.

#include "cpu/kernels/table.hpp"
#include "cpu/kernels/vectors.hpp"

namespace tilemul::cpu::kernels {

/// A kRows × kVectors tile of sums that lives in registers.
template <class V, int kRows, int kVectors>
struct RegisterTile {
  using Vec = typename V::Vec;
  static constexpr Index kRowBytes = kVectors * sizeof(Vec);
  Vec sums[kRows][kVectors];

  void clear() {
    each([&](int i, int v) { sums[i][v] = Vec{}; });
  }
  void start(const std::byte* from, bool accumulate) {
    if (!accumulate) return clear();
    each([&](int i, int v) { sums[i][v] = load<V>(from + i * kRowBytes + v * sizeof(Vec)); });
  }
  void finish(std::byte* to) const {
    each([&](int i, int v) { store<V>(to + i * kRowBytes + v * sizeof(Vec), sums[i][v]); });
  }

  /// Adds the outer product of a strided column and the vectors row(0) … row(kVectors − 1).
  template <class Row>
  void add(const std::byte* column, Index stride, const Row& row) {
    Vec dense[kVectors];
    unrolled<kVectors>([&](int v) { dense[v] = load<V>(row(v)); });
    unrolled<kRows>([&](int i) {
      const Vec element = load_splat<V>(column + i * stride);
      unrolled<kVectors>([&](int v) { sums[i][v] = V::fma(dense[v], element, sums[i][v]); });
    });
  }

  template <class Body>
  static void each(const Body& body) {
    unrolled<kRows>([&](int i) { unrolled<kVectors>([&](int v) { body(i, v); }); });
  }
};

/// Rows [first_row, first_row + kRows) of the job's blocks.
template <class V, int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] static void multiply_strip(const ProductJob& job, int first_row) {
  using Tile = RegisterTile<V, kRows, kVectors>;
  const Index row_stride = job.row_stride;
  const Index depth_stride = job.depth_stride;
  const Index dense_stride = job.dense_stride;
  const std::byte* values = job.values + first_row * row_stride;
  Index block = 0;
  for (Index s = 0; s < job.num_segments; ++s) {
    const Segment segment = job.segments[s];
    std::byte* sums = job.sums + (Index{segment.line} * job.rows + first_row) * Tile::kRowBytes;
    Tile tile;
    tile.start(sums, job.accumulate);
    for (const Index end = block + segment.count; block < end; ++block) {
      const std::uint32_t input = job.inputs[block];
      const std::byte* a =
          values + (job.places != nullptr ? job.places[block] : block) * job.block_stride;
      const std::byte* b = job.dense + Index{input} * job.depth * dense_stride;
      int depth = input == job.edge_input ? job.edge_depth : job.depth;
      do {
        tile.add(a, row_stride, [&](int v) { return b + v * sizeof(typename V::Vec); });
        a += depth_stride;
        b += dense_stride;
      } while (--depth != 0);
    }
    tile.finish(sums);
  }
}

/// Blocks taller than the register tile. Their strips take turns on a few blocks at a time, so that
/// all but the first find those rows of the panel in the L1 cache.
template <class V, int kVectors>
static void multiply_tall_blocks(const ProductJob& job) {
  constexpr int kMostRows = most_rows<V>(kVectors);
  // Half of the smallest L1 cache in use.
  const Index kSharedBytes = knob_sb;
  const Index block_bytes = Index{job.depth} * kVectors * sizeof(typename V::Vec);
  const auto most_blocks =
      static_cast<std::uint32_t>(block_bytes >= kSharedBytes ? 1 : kSharedBytes / block_bytes);
  Segment few{};
  ProductJob part = job;
  part.segments = &few;
  part.num_segments = 1;
  for (Index s = 0; s < job.num_segments; ++s) {
    std::uint32_t remaining = job.segments[s].count;
    part.accumulate = job.accumulate;
    do {
      few = {job.segments[s].line, smaller(remaining, most_blocks)};
      for (int row = 0; row < job.rows;) {
        const int rows = even_part(job.rows - row, kMostRows);
        with_constant<kMostRows>(rows, [&](auto height) {
          multiply_strip<V, decltype(height)::value, kVectors>(part, row);
        });
        row += rows;
      }
      part.inputs += few.count;
      if (part.places != nullptr) {
        part.places += few.count;
      } else {
        part.values += few.count * job.block_stride;
      }
      part.accumulate = true;
      remaining -= few.count;
    } while (remaining != 0);
  }
}

/// 1×1 blocks, in order. Each multiply-add needs a load of its own, so there is no room for more.
template <class V, int kVectors>
[[gnu::flatten, gnu::noinline]] static void multiply_elements(const ProductJob& job) {
  using Tile = RegisterTile<V, 1, kVectors>;
  const std::uint32_t* inputs = job.inputs;
  const std::byte* values = job.values;
  const std::byte* dense = job.dense;
  const Index block_stride = job.block_stride;
  const Index dense_stride = job.dense_stride;
  std::byte* const all_sums = job.sums;
  const bool accumulate = job.accumulate;
  const Segment* const last = job.segments + job.num_segments;
  for (const Segment* segment = job.segments; segment != last; ++segment) {
    std::byte* sums = all_sums + segment->line * Tile::kRowBytes;
    Tile tile;
    tile.start(sums, accumulate);
    for (const std::uint32_t* end = inputs + segment->count; inputs != end; ++inputs) {
      const std::byte* b = dense + *inputs * dense_stride;
      tile.add(values, 0, [&](int v) { return b + v * sizeof(typename V::Vec); });
      values += block_stride;
    }
    tile.finish(sums);
  }
}

template <class V>
static void multiply_panel(const ProductJob& job) {
  with_constant<8>(job.vectors, [&](auto width) {
    constexpr int kVectors = decltype(width)::value;
    constexpr int kMostRows = most_rows<V>(kVectors);
    if (job.rows == 1 && job.depth == 1 && job.places == nullptr) {
      multiply_elements<V, kVectors>(job);
    } else if (job.rows > kMostRows) {
      multiply_tall_blocks<V, kVectors>(job);
    } else {
      with_constant<kMostRows>(job.rows, [&](auto height) {
        multiply_strip<V, decltype(height)::value, kVectors>(job, 0);
      });
    }
  });
}

}  // namespace tilemul::cpu::kernels
