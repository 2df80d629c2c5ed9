#pragma once

// Dense experts in vector registers.

#include "cpu/gemm_kernel.hpp"
#include "cpu/simd/prefetcher.hpp"
#include "cpu/simd/register_tile.hpp"

namespace tilemul::cpu::kernels {

/// A tile is 6 rows × 4 vectors with 32 registers, and 4 × 3 with 16.
template <class V>
inline constexpr int kStripVectors = V::kRegisters >= 32 ? 4 : 3;

/// Steps of the sum between prefetches, so that these take no execution port from the tile.
inline constexpr int kStepsPerTurn = 4;

/// Loads `Stored` where V would load its own scalars.
template <class V, class Stored>
struct Widening : V {
  static typename V::Vec load(const typename V::Scalar* source) {
    return V::load(reinterpret_cast<const Stored*>(source));
  }
};

template <class V, class Stored, int kRows, int kVectors>
[[gnu::flatten, gnu::noinline]] static void multiply_gemm_tile(const GemmArgs& args,
                                                               const std::byte* a,
                                                               const std::byte* b, std::byte* sums,
                                                               Prefetcher& shared) {
  using Tile = RegisterTile<Widening<V, Stored>, kRows, kVectors>;
  constexpr Index kVectorBytes = sizeof(typename V::Vec);
  const Index lhs_stride = args.lhs_stride;
  const Index rhs_stride = args.rhs_stride;
  Prefetcher prefetcher = shared;
  Tile tile;
  tile.clear();
  if (args.accumulate) {
    Tile::each([&](int i, int v) {
      tile.sums[i][v] = load<V>(sums + i * args.sums_stride + v * kVectorBytes);
    });
  }
  const auto step = [&](int /*number*/) {
    tile.add(a, lhs_stride, [&](int v) { return b + v * V::kLanes * sizeof(Stored); });
    a += sizeof(typename V::Scalar);
    b += rhs_stride;
  };
  Index left = args.depth;
  for (; left >= kStepsPerTurn; left -= kStepsPerTurn) {
    prefetcher.take_turn();
#pragma GCC unroll 2
    for (int number = 0; number < kStepsPerTurn; ++number) step(number);
  }
  for (; left > 0; --left) step(0);
  tile.finish(sums, args.sums_stride);
  shared = prefetcher;
}

/// Lanes run along the right operand's rows, and the left operand is broadcast. A tile has at most
/// kTallest rows.
template <class V, class Stored, int kTallest>
static void multiply_gemm_tiles(const GemmArgs& args) {
  constexpr int kWidest = kStripVectors<V>;
  const Index vectors = (args.cols + V::kLanes - 1) / V::kLanes;
  const auto tiles_down = [&](Index width) {
    const Index most = smaller(kTallest, most_tile_rows(V::kRegisters, static_cast<int>(width)));
    return width == 0 ? 0 : (args.rows + most - 1) / most;
  };
  const Index rest = vectors % kWidest;
  const Index tiles = vectors / kWidest * tiles_down(kWidest) + (rest == 0 ? 0 : tiles_down(rest));
  Prefetcher prefetcher(args.upcoming, tiles * (args.depth / kStepsPerTurn) + 1);
  for (Index vector = 0; vector < vectors; vector += kWidest) {
    const std::byte* strip = args.rhs + vector / kWidest * args.strip_stride;
    std::byte* sums = args.sums + vector * Index{sizeof(typename V::Vec)};
    with_constant<kWidest>(
        static_cast<int>(smaller<Index>(kWidest, vectors - vector)), [&](auto width) {
          constexpr int kVectors = decltype(width)::value;
          constexpr int kMostRows = smaller(kTallest, most_tile_rows(V::kRegisters, kVectors));
          for (Index row = 0; row < args.rows;) {
            const int rows = even_part(static_cast<int>(args.rows - row), kMostRows);
            with_constant<kMostRows>(rows, [&](auto height) {
              multiply_gemm_tile<V, Stored, decltype(height)::value, kVectors>(
                  args, args.lhs + row * args.lhs_stride, strip, sums + row * args.sums_stride,
                  prefetcher);
            });
            row += rows;
          }
        });
  }
}

/// Lanes along the depth: a dot product of each of a few rows with each of kTokens columns.
template <class V, class Stored, int kTokens>
[[gnu::flatten, gnu::noinline]] static void multiply_gemm_dots_by(const GemmArgs& args) {
  using T = typename V::Scalar;
  // Sums, a vector of each row and one of a column: 4·4 + 4 + 1 of 32 registers, 2·4 + 2 + 1 of 16.
  constexpr int kRows = V::kRegisters / 8;
  using Tile = RegisterTile<V, kRows, kTokens>;
  const Index depth = args.depth;
  Prefetcher prefetcher(args.upcoming, (args.rows + kRows - 1) / kRows * (depth / V::kLanes) + 1);
  for (Index first = 0; first < args.rows; first += kRows) {
    // Past the last row, the tile repeats the last row.
    const Stored* rows[kRows];
    unrolled<kRows>([&](int i) {
      rows[i] = reinterpret_cast<const Stored*>(args.lhs + smaller(first + i, args.rows - 1) *
                                                               args.lhs_stride);
    });
    Tile tile;
    tile.clear();
    const auto add = [&](const auto& load_from) {
      typename V::Vec weights[kRows];
      unrolled<kRows>([&](int i) { weights[i] = load_from(rows[i]); });
      unrolled<kTokens>([&](int j) {
        const auto token = load_from(reinterpret_cast<const T*>(args.rhs + j * args.strip_stride));
        unrolled<kRows>(
            [&](int i) { tile.sums[i][j] = V::fma(weights[i], token, tile.sums[i][j]); });
      });
    };
    Index k = 0;
    for (; k + V::kLanes <= depth; k += V::kLanes) {
      prefetcher.take_turn();
      add([&](const auto* at) { return V::load(at + k); });
    }
    if (k < depth)
      add([&](const auto* at) { return load_first<V>(at + k, static_cast<int>(depth - k)); });
    Tile::each([&](int i, int j) {
      if (first + i >= args.rows) return;
      T& sum = reinterpret_cast<T*>(args.sums + (first + i) * args.sums_stride)[j];
      sum = V::sum(tile.sums[i][j]) + (args.accumulate ? sum : 0);
    });
  }
}

template <class V, class Stored>
static void multiply_gemm_dots(const GemmArgs& args) {
  with_constant<kFewGemmTokens>(static_cast<int>(args.cols), [&](auto tokens) {
    multiply_gemm_dots_by<V, Stored, decltype(tokens)::value>(args);
  });
}

}  // namespace tilemul::cpu::kernels
