#pragma once

// Tiles of halves in shared memory, and the fragments that tensor cores take from them.

#include "cuda/kernels/elements.hpp"

namespace tilemul::cuda {

/// The halves in 16 bytes: one asynchronous copy, and one row of a matrix load.
inline constexpr int kChunk = 8;

/// Rows of kCols halves. The chunks of a row are permuted so that those of one column in eight
/// consecutive rows fall into all 32 banks.
template <int kCols>
struct Swizzled {
  static constexpr unsigned position(unsigned row, unsigned col) {
    constexpr unsigned kPermuted = lesser(kCols / kChunk, 8);
    return row * kCols + (col ^ (row / (8 / kPermuted) % kPermuted * kChunk));
  }
};

/// Avoids bank conflicts by 16 spare bytes in each row, which long rows can afford. A lane then
/// keeps one address for all its loads, where Swizzled needs one for each step along the row.
template <class T, int kCols>
struct Padded {
  static constexpr int kPitch = kCols + 16 / sizeof(T);
  static constexpr unsigned position(unsigned row, unsigned col) { return row * kPitch + col; }
};

using Square = std::array<std::uint32_t, 4>;

enum class Side { lhs, rhs };

/// The offset in a tile that this lane passes to load_matrices, to load a 16×16 square of a factor
/// of mma. `along_depth` says whether the tile's rows run along the summed axis.
template <Side kSide, class Layout>
TILEMUL_DEVICE unsigned lane_in_square(bool along_depth, int outer = 0, int depth = 0) {
  const int lane = lane_index();
  const int first = lane / 8 % 2 * 8;
  const int second = lane / 16 * 8;
  // The left factor's registers go down the square first. The right factor's form two 16×8 halves.
  outer += kSide == Side::lhs ? first : second;
  depth += kSide == Side::lhs ? second : first;
  return along_depth ? Layout::position(outer + lane % 8, depth)
                     : Layout::position(depth + lane % 8, outer);
}

template <Side kSide, class Layout, bool kAlongDepth, class Half>
TILEMUL_DEVICE Square load_square(const Half* tile, int outer, int depth) {
  return load_matrices<!kAlongDepth>(tile +
                                     lane_in_square<kSide, Layout>(kAlongDepth, outer, depth));
}

/// Loads a square from a Swizzled tile. `lane` is what lane_in_square gave for the first square.
template <int kCols, bool kAlongDepth, class Half>
TILEMUL_DEVICE Square load_square(const Half* tile, unsigned lane, int outer, int depth) {
  return load_matrices<!kAlongDepth>(tile + (kAlongDepth ? outer : depth) * kCols +
                                     (lane ^ (kAlongDepth ? depth : outer)));
}

/// A lane's part of a warp's 16 rows of sums: in two rows, two neighbouring columns of every eight.
template <class Sum, int kCols>
using Strip = std::array<std::array<Sum, 4>, kCols / 8>;

/// `which` is 0 for the lane's upper row, and 1 for its lower row.
TILEMUL_DEVICE int row_in_strip(int which) { return lane_index() / 4 + 8 * which; }

/// Calls body(which of the lane's rows, column, the sum in a, the sum in b).
template <class Sums, class Body>
TILEMUL_DEVICE void for_each_pair(Sums& a, Sums& b, const Body& body) {
  constexpr int kCount = 4 * std::tuple_size_v<std::remove_const_t<Sums>>;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    body(i % 4 / 2, i / 4 * 8 + lane_index() % 4 * 2 + i % 2, a[i / 4][i % 4], b[i / 4][i % 4]);
  }
}

template <class Sums, class Body>
TILEMUL_DEVICE void for_each_in(Sums& strip, const Body& body) {
  for_each_pair(strip, strip,
                [&](int which, int col, auto& sum, auto& /*same*/) { body(which, col, sum); });
}

/// Adds lhs·rhs to square number `square` of a strip.
template <class Half, class Sums>
TILEMUL_DEVICE void multiply_squares(Sums& strip, int square, const Square& lhs,
                                     const Square& rhs) {
  mma<Half>(strip[2 * square], lhs, rhs[0], rhs[1]);
  mma<Half>(strip[2 * square + 1], lhs, rhs[2], rhs[3]);
}

}  // namespace tilemul::cuda
