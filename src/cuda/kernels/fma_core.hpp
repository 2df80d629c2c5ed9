#pragma once

// The Core of Tiled (tiled.hpp) for float32, float64, and halves in blocks of any shape. Its slices
// are single elements, so blocks of any width fill a tile.

#include "cuda/kernels/tiled.hpp"

namespace tilemul::cuda {

template <class SumType, int kTileRows>
class FmaCore {
 public:
  using Sum = SumType;
  static constexpr int kRows = kTileRows;
  static constexpr int kCols = tile_cols(GpuKernel::fma, kRows);
  // A step reads two whole 32-byte sectors from each row of a factor whose depth is contiguous.
  static constexpr int kDepth = 64 / sizeof(Sum);
  static constexpr int kSlice = 1;
  static constexpr int kRun = 1;
  static constexpr int kStages = 3;

  // A row for each term of the sum. The padding spreads a column over the banks.
  template <int kOuter>
  using Tile = std::array<Pack<Sum, kOuter + 16 / sizeof(Sum)>, kDepth>;
  struct Stage {
    Tile<kRows> lhs;
    Tile<kCols> rhs;
  };

  TILEMUL_DEVICE FmaCore(const Feed& lhs, const Feed& rhs) : lhs_(lhs), rhs_(rhs) {}

  TILEMUL_DEVICE void fetch(Stage& stage, const Slice* lhs_depth, const Slice* rhs_depth) const {
    fetch<kRows>(stage.lhs, lhs_, lhs_depth);
    fetch<kCols>(stage.rhs, rhs_, rhs_depth);
  }

  TILEMUL_DEVICE void begin(const Stage& /*stage*/) {}
  TILEMUL_DEVICE void end() {}

  TILEMUL_DEVICE void multiply(const Stage& stage) {
#pragma unroll 4
    for (int term = 0; term < kDepth; ++term) {
      const auto lhs = load_pack<kLaneRows>(&stage.lhs[term][row_of(0)]);
#pragma unroll
      for (int first = 0; first < kLaneCols; first += kPacked) {
        const auto rhs = load_pack<kPacked>(&stage.rhs[term][col_of(first)]);
#pragma unroll
        for (int i = 0; i < kLaneRows * kPacked; ++i) {
          sums_[i / kPacked][first + i % kPacked] += lhs[i / kPacked] * rhs[i % kPacked];
        }
      }
    }
  }

  template <class Body>
  TILEMUL_DEVICE void for_each_sum(const Body& body) const {
#pragma unroll
    for (int i = 0; i < kLaneRows * kLaneCols; ++i) {
      body(row_of(i / kLaneCols), col_of(i % kLaneCols), sums_[i / kLaneCols][i % kLaneCols]);
    }
  }

 private:
  // 8 × 16 threads with up to 8 × 8 sums each: four loads of 16 bytes feed 64 multiply-adds.
  static constexpr int kThreadsAcross = 16;
  static constexpr int kLaneRows = kRows / (kProductThreads / kThreadsAcross);
  static constexpr int kLaneCols = kCols / kThreadsAcross;
  static constexpr int kPacked = 16 / sizeof(Sum);

  static TILEMUL_DEVICE int row_of(int i) {
    return thread_index() / kThreadsAcross * kLaneRows + i;
  }
  // Neighbouring lanes read neighbouring packs.
  static TILEMUL_DEVICE int col_of(int j) {
    return (j / kPacked * kThreadsAcross + lane_index() % kThreadsAcross) * kPacked + j % kPacked;
  }

  template <int kOuter>
  static TILEMUL_DEVICE void fetch(Tile<kOuter>& tile, const Feed& feed, const Slice* depth) {
    const auto each_element = [&](const auto& copy) {
      if (feed.factor.along_depth) return for_each_element<kOuter, true>(tile, feed, depth, copy);
      for_each_element<kOuter, false>(tile, feed, depth, copy);
    };
    if (sizeof(Sum) == 4 && feed.first.dtype != DType::float32) {
      const bool is_float16 = feed.first.dtype == DType::float16;
      return each_element([&](Sum& to, Index offset, bool exists) {
        const std::uint16_t bits =
            exists ? reinterpret_cast<const std::uint16_t*>(feed.first.data)[offset] : 0;
        to = is_float16 ? cast<Sum>(Float16{bits}) : cast<Sum>(BFloat16{bits});
      });
    }
    each_element([&](Sum& to, Index offset, bool exists) {
      copy_or_clear<sizeof(Sum)>(&to, reinterpret_cast<const Sum*>(feed.first.data) + offset,
                                 exists);
    });
  }

  // Neighbouring lanes take elements that are neighbours in global memory.
  template <int kOuter, bool kAlongDepth, class Copy>
  static TILEMUL_DEVICE void for_each_element(Tile<kOuter>& tile, const Feed& feed,
                                              const Slice* depth, const Copy& copy) {
    constexpr unsigned kMinor = kAlongDepth ? kDepth : kOuter;
    constexpr unsigned kMajor = kAlongDepth ? kOuter : kDepth;
    const unsigned minor = static_cast<unsigned>(thread_index()) % kMinor;
    const unsigned first_major = static_cast<unsigned>(thread_index()) % kProductThreads / kMinor;
    const Slice own = (kAlongDepth ? depth : feed.outer)[minor];
#pragma unroll 8
    for (unsigned step = 0; step < kMajor; step += kProductThreads / kMinor) {
      const unsigned major = first_major + step;
      if (major >= kMajor) break;
      const Slice other = (kAlongDepth ? feed.outer : depth)[major];
      copy(kAlongDepth ? tile[minor][major] : tile[major][minor], own.offset + other.offset,
           (own.count & other.count) != 0);
    }
  }

  Feed lhs_;
  Feed rhs_;
  std::array<std::array<Sum, kLaneCols>, kLaneRows> sums_{};
};

}  // namespace tilemul::cuda
