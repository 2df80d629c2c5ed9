#pragma once

// Dense experts in bfloat16, in AMX's matrix registers. Weights stored as [N, K] already have the
// layout of AMX's left operand.

#include "cpu/gemm_kernel.hpp"
#include "cpu/simd/amx.hpp"
#include "cpu/simd/avx512bf16.hpp"
#include "cpu/simd/copy.hpp"
#include "cpu/simd/prefetcher.hpp"

namespace tilemul::cpu::kernels {
namespace {

struct GemmMatrices {
  using Registers = simd::MatrixRegisters;
  static constexpr Index kSide = kMatrixRegisterSide;
  static constexpr Index kRowBytes = Registers::kRowBytes;
  /// With 2×2 registers of sums, each multiplication needs just one load.
  static constexpr int kStripVectors = 2;

  [[gnu::flatten]] static void multiply(const GemmArgs& args) {
    const Index vectors = (args.cols + kSide - 1) / kSide;
    const Index patches = (args.rows / kSide + 1) / 2 * ((vectors + 1) / 2);
    Prefetcher prefetcher(args.upcoming, patches * args.depth / kSide);
    const Registers registers(kSide, kSide);
    for (Index vector = 0; vector < vectors; vector += 2) {
      for (Index row = 0; row < args.rows; row += 2 * kSide) {
        with_constant<2>(row + kSide < args.rows ? 2 : 1, [&](auto down) {
          with_constant<2>(vector + 1 < vectors ? 2 : 1, [&](auto across) {
            patch<decltype(down)::value, decltype(across)::value>(args, row, vector, prefetcher);
          });
        });
      }
    }
  }

  /// [K, N] weights are packed on every call, so a fast path takes a strip's whole row at once.
  static void pack(const ConstMatrixRef& from, const MatrixRef& to, Index rows, Index cols) {
    if (from.col_stride != 1 || to.col_stride != 1 || cols != 2 * kSide || rows % 2 != 0)
      return pack_pairs<simd::BFloat16Pairs<void>>(from, to, rows, cols);
    const auto* even = reinterpret_cast<const BFloat16*>(from.data);
    auto* pairs = reinterpret_cast<float*>(to.data);
    const Index stride = from.row_stride;
    const Index to_stride = to.row_stride;
    const __m512i low = _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11);
    const __m512i high = _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15);
    for (Index row = 0; row < rows; row += 2, even += 2 * stride, pairs += to_stride) {
      const __m512i a = _mm512_loadu_si512(even);
      const __m512i b = _mm512_loadu_si512(even + stride);
      const __m512i firsts = _mm512_unpacklo_epi16(a, b);
      const __m512i seconds = _mm512_unpackhi_epi16(a, b);
      _mm512_storeu_si512(pairs, _mm512_permutex2var_epi64(firsts, low, seconds));
      _mm512_storeu_si512(pairs + kSide, _mm512_permutex2var_epi64(firsts, high, seconds));
    }
  }

 private:
  template <int kDown, int kAcross>
  static void patch(const GemmArgs& args, Index row, Index vector, Prefetcher& prefetcher) {
    // Calls body<register of sums, its row, its column>().
    const auto each = [](const auto& body) {
      body.template operator()<0, 0, 0>();
      if constexpr (kAcross > 1) body.template operator()<1, 0, 1>();
      if constexpr (kDown > 1) body.template operator()<2, 1, 0>();
      if constexpr (kDown > 1 && kAcross > 1) body.template operator()<3, 1, 1>();
    };
    const Index lhs_stride = args.lhs_stride;
    const Index rhs_stride = args.rhs_stride;
    const auto sums = [&](Index i, Index j) {
      return args.sums + (row + i * kSide) * args.sums_stride + (vector + j) * kRowBytes;
    };
    each([&]<int kSum, int kI, int kJ>() {
      if (!args.accumulate) return Registers::clear<kSum>();
      Registers::load<kSum>(sums(kI, kJ), args.sums_stride);
    });
    const std::byte* a = args.lhs + row * lhs_stride;
    const std::byte* b = args.rhs + vector / 2 * args.strip_stride;
    for (Index left = args.depth; left > 0;
         left -= kSide, a += kRowBytes, b += kSide * rhs_stride) {
      each([&]<int kSum, int kI, int kJ>() {
        constexpr int kLeft = Registers::kLhs + kI;
        constexpr int kRight = Registers::kRhs + kJ;
        if constexpr (kJ == 0) Registers::load_once<kLeft>(a + kI * kSide * lhs_stride, lhs_stride);
        if constexpr (kI == 0) Registers::load<kRight>(b + kJ * kRowBytes, rhs_stride);
        Registers::add_product<kSum, kLeft, kRight>();
      });
      prefetcher.take_turn();
    }
    each([&]<int kSum, int kI, int kJ>() {
      Registers::store<kSum>(sums(kI, kJ), args.sums_stride);
    });
  }
};

}  // namespace
}  // namespace tilemul::cpu::kernels
