#pragma once

// The small dense product of attention, on AMX's matrix registers.

#include "cpu/primitives.hpp"
#include "cpu/simd/amx.hpp"
#include "cpu/simd/vectors.hpp"

namespace tilemul::cpu::kernels {

/// Keeps kStrips × kVectors registers of sums. At 2×2, each multiplication needs just one load.
template <int kStrips, int kVectors>
static void multiply_matrix_patch(const DenseArgs& args, Index row, Index vector) {
  using Registers = simd::MatrixRegisters;
  constexpr Index kBytes = Registers::kRowBytes;
  const Index lhs_stride = args.lhs_row_stride;
  const Index rhs_stride = args.rhs_stride;
  const Index out_stride = args.out_stride;
  const std::byte* a = args.lhs + row * lhs_stride;
  const std::byte* b = args.rhs + vector * kBytes;
  std::byte* const out = args.out + row * out_stride + vector * kBytes;
  const auto each = [&](const auto& body) {
    [&]<int... kSum>(std::integer_sequence<int, kSum...>) {
      (body(Constant<kSum>{},
            out + kSum / kVectors * kPairSide * out_stride + kSum % kVectors * kBytes),
       ...);
    }
    (std::make_integer_sequence<int, kStrips * kVectors>{});
  };
  if (args.accumulate) {
    each([&]<int kSum>(Constant<kSum>, std::byte* at) { Registers::load<kSum>(at, out_stride); });
  } else {
    each([]<int kSum>(Constant<kSum>, std::byte*) { Registers::clear<kSum>(); });
  }
  for (Index left = args.depth; left > 0;
       left -= kPairSide, a += kBytes, b += kPairSide * rhs_stride) {
    each([&]<int kSum>(Constant<kSum>, std::byte*) {
      constexpr int kLeft = Registers::kLhs + kSum / kVectors;
      constexpr int kRight = Registers::kRhs + kSum % kVectors;
      if constexpr (kSum % kVectors == 0)
        Registers::load<kLeft>(a + kSum / kVectors * kPairSide * lhs_stride, lhs_stride);
      if constexpr (kSum < kVectors) Registers::load<kRight>(b + kSum * kBytes, rhs_stride);
      Registers::add_product<kSum, kLeft, kRight>();
    });
  }
  each([&]<int kSum>(Constant<kSum>, std::byte* at) { Registers::store<kSum>(at, out_stride); });
}

[[gnu::flatten]] static void multiply_matrices(const DenseArgs& args) {
  simd::MatrixRegisters::keep_whole();
  for (Index row = 0; row < args.rows; row += 2 * kPairSide) {
    with_constant<2>(args.rows - row > kPairSide ? 2 : 1, [&]<int kStrips>(Constant<kStrips>) {
      Index vector = 0;
      for (; vector + 2 <= args.vectors; vector += 2)
        multiply_matrix_patch<kStrips, 2>(args, row, vector);
      if (vector < args.vectors) multiply_matrix_patch<kStrips, 1>(args, row, vector);
    });
  }
}

static void release_matrices() { simd::MatrixRegisters::release(); }

}  // namespace tilemul::cpu::kernels
