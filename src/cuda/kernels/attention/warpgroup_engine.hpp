#pragma once

// Attention's products on Hopper's tensor cores, for a whole tile of 64 tokens and rows of one
// slab.

#include "cuda/kernels/attention/engines.hpp"
#include "cuda/kernels/warpgroup.hpp"

namespace tilemul::cuda {

template <class Half, int kWidth>
struct WarpgroupEngine {
  using Staged = Half;
  using Sum = float;
  static constexpr int kSlab = kWidth;
  static constexpr int kOthers = 64;
  static constexpr bool kIsWarpgroup = true;

  /// Squares of 64 × 64, side by side.
  struct Layout {
    static constexpr int kPitch = kSlab;
    static constexpr unsigned position(unsigned row, unsigned col) {
      return col / 64 * 64 * 64 + Swizzled<64>::position(row, col % 64);
    }
  };

  static TILEMUL_DEVICE float exp(float x) { return TensorEngine<Half, kWidth>::exp(x); }
  static TILEMUL_DEVICE void publish() { publish_to_tensor_cores(); }

  /// Starts scores = own·othersᵀ.
  static TILEMUL_DEVICE void score(Strip<float, kOthers>& scores, const Half* own,
                                   const Half* others, int /*width*/) {
    begin_products();
    start_product<Half, kOthers, true, true, false>(scores.data(), {own, 128}, {others, 128});
#pragma unroll
    for (int depth = kTensorSide; depth < kSlab; depth += kTensorSide) {
      const unsigned at = Layout::position(0, depth);
      start_product<Half, kOthers, true, true>(scores.data(), {own + at, 128}, {others + at, 128});
    }
    commit_products();
  }

  /// Starts sums += weights·others.
  static TILEMUL_DEVICE void mix(Strip<float, kSlab>& sums, const Strip<float, kOthers>& weights,
                                 const Half* others) {
    std::array<Square, kOthers / kTensorSide> lhs;
#pragma unroll
    for (int i = 0; i < kOthers / kTensorSide; ++i) lhs[i] = square_of<Half>(weights, i);
    pin(lhs);
    pin(sums);
    begin_products();
#pragma unroll
    for (int i = 0; i < kOthers / kTensorSide; ++i) {
      start_product<Half, kSlab>(sums.data(), lhs[i],
                                 {others + Layout::position(i * kTensorSide, 0), 128});
    }
    commit_products();
  }

  /// For all that was started.
  template <class... Results>
  static TILEMUL_DEVICE void wait(Results&... results) {
    wait_for_products<0>();
    (pin(results), ...);
  }
};

}  // namespace tilemul::cuda
