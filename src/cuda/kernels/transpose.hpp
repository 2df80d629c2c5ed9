#pragma once

// Transposes squares in shared memory, so that both the loads and the stores are contiguous.

#include "cuda/kernels/args.hpp"
#include "cuda/kernels/elements.hpp"

namespace tilemul::cuda {

template <class Bits>
struct Transpose {
  using Args = TransposeArgs;
  // The extra element in each row spreads a column over all banks.
  using Square = std::array<std::array<Bits, kTransposedSide + 1>, kTransposedSide>;
  static constexpr int kThreads = 4 * kWarp;
  static constexpr int kSharedBytes = sizeof(Square);

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const Index squares_down = ceil_div(args.shape.rows, kTransposedSide);
    const Index top = place.x % squares_down * kTransposedSide;
    const Index left = place.x / squares_down * kTransposedSide;
    const int rows = bounded(args.shape.rows - top, kTransposedSide);
    const int cols = bounded(args.shape.cols - left, kTransposedSide);
    const ConstMatrixRef from = args.from.at(args.batch, place.z, place.y).at(top, left);
    const MatrixRef to = args.to.at(args.batch, place.z, place.y).at(top, left);
    auto& square = *reinterpret_cast<Square*>(shared_memory());
    const int lane = lane_index();
    for (int col = warp_index(); col < cols && lane < rows; col += kThreads / kWarp) {
      square[col][lane] = *reinterpret_cast<const Bits*>(from.at(lane, col).data);
    }
    barrier();
    for (int row = warp_index(); row < rows && lane < cols; row += kThreads / kWarp) {
      *reinterpret_cast<Bits*>(to.at(row, lane).data) = square[lane][row];
    }
  }
};

}  // namespace tilemul::cuda
