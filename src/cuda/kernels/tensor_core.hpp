#pragma once

// The Core of Tiled (tiled.hpp) for halves in blocks whose sides are multiples of 16.

#include "cuda/kernels/fragments.hpp"
#include "cuda/kernels/tiled.hpp"

namespace tilemul::cuda {

inline constexpr int kTensorDepth = 2 * kTensorSide;

/// Loads one factor's part of a step. The tile has the same contiguous axis as global memory.
template <class Half, Side kSide, int kOuter, bool kAlongDepth>
class TensorLoader {
  static constexpr int kCols = kAlongDepth ? kTensorDepth : kOuter;
  static constexpr int kElements = kOuter * kTensorDepth;
  static constexpr int kCopies = ceil_div(kElements / kChunk, kProductThreads);

  struct Position {
    TILEMUL_DEVICE Position(unsigned row, unsigned col)
        : outer(kAlongDepth ? row : col),
          depth(kAlongDepth ? col : row),
          in_tile(Swizzled<kCols>::position(row, col)) {}

    unsigned outer;
    unsigned depth;
    unsigned in_tile;
  };

 public:
  using Tile = Pack<Half, kElements>;

  TILEMUL_DEVICE explicit TensorLoader(const Feed& feed) : feed_(feed) {
    // A row past the edge reaches no output, so the first row is read in its place.
    for_each_copy([&](int copy, Position at) {
      const int left = outer_left(at);
      chunks_[copy] =
          static_cast<int>(((left > 0 ? outer_offset(at) : 0) + depth_offset(at)) / kChunk);
      outer_bytes_ = 2 * bounded(left, kChunk);
    });
  }

  TILEMUL_DEVICE void fetch(Tile& tile, const Slice* depth) const {
    if (!feed_.factor.is_aligned) return fetch_elements(tile, depth);
    std::array<Slice, kCopies> slices;
    for_each_copy([&](int copy, Position at) { slices[copy] = depth[at.depth / kTensorSide]; });
    for_each_copy([&](int copy, Position at) {
      const int left = slices[copy].count - static_cast<int>(at.depth % kTensorSide);
      const auto* chunks =
          reinterpret_cast<const Pack<Half, kChunk>*>(first() + slices[copy].offset);
      copy_async(&tile[at.in_tile], chunks + chunks_[copy],
                 kAlongDepth ? 2 * bounded(left, kChunk)
                 : left > 0  ? outer_bytes_
                             : 0);
    });
  }

  static TILEMUL_DEVICE Square square(const Tile& tile, int outer, int depth) {
    return load_square<kSide, Swizzled<kCols>, kAlongDepth>(tile.data(), outer, depth);
  }

 private:
  template <class Body>
  static TILEMUL_DEVICE void for_each_copy(const Body& body) {
    constexpr unsigned kLanes = kCols / kChunk;
    const unsigned thread = static_cast<unsigned>(thread_index()) % kProductThreads;
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      const unsigned row = thread / kLanes | copy * (kProductThreads / kLanes);
      if (row < kElements / kCols) body(copy, Position(row, thread % kLanes * kChunk));
    }
  }

  [[nodiscard]] TILEMUL_DEVICE const Half* first() const {
    return reinterpret_cast<const Half*>(feed_.first.data);
  }
  [[nodiscard]] TILEMUL_DEVICE int outer_left(Position at) const {
    return feed_.outer[at.outer / kTensorSide].count - static_cast<int>(at.outer % kTensorSide);
  }
  [[nodiscard]] TILEMUL_DEVICE Index outer_offset(Position at) const {
    return feed_.outer[at.outer / kTensorSide].offset +
           at.outer % kTensorSide * feed_.factor.matrices.first.row_stride;
  }
  // The offset counts from the start of the slice.
  [[nodiscard]] TILEMUL_DEVICE Index depth_offset(Position at) const {
    return at.depth % kTensorSide * feed_.factor.matrices.first.col_stride;
  }

  // Loads with any strides. The sums get the same terms in the same order, and so the same bits.
  TILEMUL_DEVICE void fetch_elements(Tile& tile, const Slice* depth) const {
    const ConstMatrixRef& strides = feed_.factor.matrices.first;
    const Index step = kAlongDepth ? strides.col_stride : strides.row_stride;
#pragma unroll 1
    for (int element = thread_index() * kChunk; element < kElements;
         element += kProductThreads * kChunk) {
      const Position at(element / kCols, element % kCols);
      const Slice slice = depth[at.depth / kTensorSide];
      const int depth_left = slice.count - static_cast<int>(at.depth % kTensorSide);
      const int left = lesser(outer_left(at), depth_left) <= 0 ? 0
                       : kAlongDepth                           ? depth_left
                                                               : outer_left(at);
      const Half* source = first() + outer_offset(at) + depth_offset(at) + slice.offset;
      Pack<Half, kChunk> chunk;
#pragma unroll
      for (int i = 0; i < kChunk; ++i, source += step) chunk[i] = i < left ? *source : Half{};
      *reinterpret_cast<Pack<Half, kChunk>*>(&tile[at.in_tile]) = chunk;
    }
  }

  Feed feed_;
  // Where each copy starts in a step's slice. It counts chunks, so that it fits one register.
  std::array<int, kCopies> chunks_{};
  // If chunks run along the outer axis: the bytes of this thread's chunk inside the matrix.
  int outer_bytes_ = 0;
};

template <class Half, int kTileRows, bool kLhsAlongDepth, bool kRhsAlongDepth>
class TensorCore {
 public:
  using Sum = float;
  static constexpr int kRows = kTileRows;
  static constexpr int kCols = tile_cols(GpuKernel::tensor, kRows);
  static constexpr int kDepth = kTensorDepth;
  static constexpr int kSlice = kTensorSide;
  static constexpr int kRun = kChunk;

 private:
  // A warp has up to 64×64 sums: 128 registers of a lane, and 64 more for two sets of fragments.
  static constexpr int kWarpRows = lesser(kRows, 64);
  static constexpr int kWarpsAcross = kProductThreads / kWarp / (kRows / kWarpRows);
  static constexpr int kWarpCols = kCols / kWarpsAcross;
  using Lhs = TensorLoader<Half, Side::lhs, kRows, kLhsAlongDepth>;
  using Rhs = TensorLoader<Half, Side::rhs, kCols, kRhsAlongDepth>;

 public:
  struct Stage {
    typename Lhs::Tile lhs;
    typename Rhs::Tile rhs;
  };
  // At most 64 KB, so that two thread blocks share the 164 KB of an A100's multiprocessor.
  static constexpr int kStages = lesser<int>(4, (64 << 10) / sizeof(Stage));

  TILEMUL_DEVICE TensorCore(const Feed& lhs, const Feed& rhs) : lhs_(lhs), rhs_(rhs) {}

  TILEMUL_DEVICE void fetch(Stage& stage, const Slice* lhs_depth, const Slice* rhs_depth) const {
    lhs_.fetch(stage.lhs, lhs_depth);
    rhs_.fetch(stage.rhs, rhs_depth);
  }

  // Each half of a step is read while the half before it is multiplied, also across the barrier.
  TILEMUL_DEVICE void begin(const Stage& stage) { read(first_half_, stage, 0); }
  TILEMUL_DEVICE void multiply(const Stage& stage) {
    read(second_half_, stage, kTensorSide);
    add(first_half_);
  }
  TILEMUL_DEVICE void end() { add(second_half_); }

  template <class Body>
  TILEMUL_DEVICE void for_each_sum(const Body& body) const {
#pragma unroll
    for (int strip = 0; strip < kWarpRows / kTensorSide; ++strip) {
      for_each_in(sums_[strip], [&](int which, int col, float sum) {
        body(first_row() + strip * kTensorSide + row_in_strip(which), first_col() + col, sum);
      });
    }
  }

 private:
  struct Fragments {
    std::array<Square, kWarpRows / kTensorSide> lhs;
    std::array<Square, kWarpCols / kTensorSide> rhs;
  };

  static TILEMUL_DEVICE int first_row() {
    return kRows == kWarpRows ? 0 : warp_index() / kWarpsAcross * kWarpRows;
  }
  static TILEMUL_DEVICE int first_col() { return warp_index() % kWarpsAcross * kWarpCols; }

  static TILEMUL_DEVICE void read(Fragments& fragments, const Stage& stage, int depth) {
#pragma unroll
    for (int i = 0; i < kWarpRows / kTensorSide; ++i) {
      fragments.lhs[i] = Lhs::square(stage.lhs, first_row() + i * kTensorSide, depth);
    }
#pragma unroll
    for (int j = 0; j < kWarpCols / kTensorSide; ++j) {
      fragments.rhs[j] = Rhs::square(stage.rhs, first_col() + j * kTensorSide, depth);
    }
  }

  TILEMUL_DEVICE void add(const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < kWarpRows / kTensorSide; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpCols / kTensorSide; ++j) {
        multiply_squares<Half>(sums_[i], j, fragments.lhs[i], fragments.rhs[j]);
      }
    }
  }

  Lhs lhs_;
  Rhs rhs_;
  Fragments first_half_{};
  Fragments second_half_{};
  std::array<Strip<float, kWarpCols>, kWarpRows / kTensorSide> sums_{};
};

}  // namespace tilemul::cuda
