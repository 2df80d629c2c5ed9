#pragma once

// An *engine* computes the two products of attention, for a warp's 16 own tokens and a chunk of
// others. Both engines lay out their sums as tensor cores do, so all other code serves both.
//
// One slab of a chunk takes about 8 KB. With four of those and the own rows, two thread blocks of
// the backward pass fit a multiprocessor. A lane's sums take at most 160 registers.

#include "cuda/kernels/attention/args.hpp"
#include "cuda/kernels/fragments.hpp"

namespace tilemul::cuda {

/// Calls body(sum, weight, element) for each term of weights·others. The four lanes that share a
/// row pass their weights round.
template <class Engine, class Sums, class Weights, class Body>
TILEMUL_DEVICE void for_each_term(Sums& sums, const Weights& weights,
                                  const typename Engine::Staged* others, const Body& body) {
  using Sum = typename Engine::Sum;
  const int quarter = lane_index() % 4;
#pragma unroll 1
  for (int turn = 0; turn < 4; ++turn) {
#pragma unroll
    for (int i = 0; i < Engine::kOthers / 4; ++i) {
      const Sum upper = shuffle_xor(weights[i / 2][i % 2], turn);
      const Sum lower = shuffle_xor(weights[i / 2][2 + i % 2], turn);
      const int other = i / 2 * 8 + (quarter ^ turn) * 2 + i % 2;
#pragma unroll
      for (int j = 0; j < Engine::kSlab / 8; ++j) {
        const auto pair =
            load_pack<2>(others + Engine::Layout::position(other, 8 * j + 2 * quarter));
#pragma unroll
        for (int k = 0; k < 4; ++k) body(sums[j][k], k < 2 ? upper : lower, cast<Sum>(pair[k % 2]));
      }
    }
  }
}

template <class Half, int kWidth>
struct TensorEngine {
  using Staged = Half;
  using Sum = float;
  static constexpr int kSlab = kWidth;
  static constexpr int kOthers = 4096 / kSlab;
  using Layout = Padded<Half, kSlab>;

  static TILEMUL_DEVICE float exp(float x) { return fast_exp2(x * 1.4426950408889634F); }

  /// scores += own·othersᵀ. Columns past `width` hold zeros.
  static TILEMUL_DEVICE void score(Strip<float, kOthers>& scores, const Half* own,
                                   const Half* others, int /*width*/) {
#pragma unroll
    for (int depth = 0; depth < kSlab; depth += kTensorSide) {
      const Square lhs = load_square<Side::lhs, Layout, true>(own, 0, depth);
#pragma unroll
      for (int j = 0; j < kOthers / kTensorSide; ++j) {
        multiply_squares<Half>(
            scores, j, lhs, load_square<Side::rhs, Layout, true>(others, j * kTensorSide, depth));
      }
    }
  }

  /// sums += weights·others. Two neighbouring results of mma have the layout of its left factor, so
  /// the weights are rounded to halves without moving between lanes.
  static TILEMUL_DEVICE void mix(Strip<float, kSlab>& sums, const Strip<float, kOthers>& weights,
                                 const Half* others) {
#pragma unroll
    for (int i = 0; i < kOthers / kTensorSide; ++i) {
      const std::array<float, 4>& left = weights[2 * i];
      const std::array<float, 4>& right = weights[2 * i + 1];
      const Square lhs{pack_pair<Half>(left[0], left[1]), pack_pair<Half>(left[2], left[3]),
                       pack_pair<Half>(right[0], right[1]), pack_pair<Half>(right[2], right[3])};
#pragma unroll
      for (int j = 0; j < kSlab / kTensorSide; ++j) {
        multiply_squares<Half>(
            sums, j, lhs,
            load_square<Side::rhs, Layout, false>(others, j * kTensorSide, i * kTensorSide));
      }
    }
  }
};

template <class SumType>
struct FmaEngine {
  using Staged = SumType;
  using Sum = SumType;
  static constexpr int kSlab = slab_width(kDTypeOf<Sum>, 0);
  static constexpr int kOthers = 32;
  static constexpr int kPacked = 16 / sizeof(Sum);
  using Layout = Padded<Sum, kSlab>;

  static TILEMUL_DEVICE Sum exp(Sum x) { return std::exp(x); }

  static TILEMUL_DEVICE void score(Strip<Sum, kOthers>& scores, const Sum* own, const Sum* others,
                                   int width) {
#pragma unroll 2
    for (int depth = 0; depth < width; depth += kPacked) {
      const std::array<Pack<Sum, kPacked>, 2> rows{
          load_pack<kPacked>(own + Layout::position(row_in_strip(0), depth)),
          load_pack<kPacked>(own + Layout::position(row_in_strip(1), depth))};
      for_each_in(scores, [&](int which, int other, Sum& score) {
        const auto col = load_pack<kPacked>(others + Layout::position(other, depth));
#pragma unroll
        for (int i = 0; i < kPacked; ++i) score += rows[which][i] * col[i];
      });
    }
  }

  static TILEMUL_DEVICE void mix(Strip<Sum, kSlab>& sums, const Strip<Sum, kOthers>& weights,
                                 const Sum* others) {
    for_each_term<FmaEngine>(sums, weights, others,
                             [](Sum& sum, Sum weight, Sum element) { sum += weight * element; });
  }
};

}  // namespace tilemul::cuda
