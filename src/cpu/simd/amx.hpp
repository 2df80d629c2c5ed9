#pragma once

// Intel's eight matrix registers. In assembly, since GCC's intrinsics take no template argument for
// a register, and do not tell the compiler which memory they touch.

#include <cstddef>
#include <cstdint>

#include "tilemul/types.hpp"

namespace tilemul::cpu::simd {
namespace {

/// While it lives, registers 0–3 hold sums, `rows` × 16 floats; 4 and 5 the left operand, `rows` ×
/// `depth` pairs; and 6 and 7 the right one, `depth` × 16 pairs.
class MatrixRegisters {
 public:
  static constexpr int kSums = 4;
  static constexpr int kLhs = 4;
  static constexpr int kRhs = 6;
  static constexpr int kRowBytes = 64;

  MatrixRegisters(int rows, int depth) {
    struct alignas(kRowBytes) {
      std::uint8_t palette[16];
      std::uint16_t row_bytes[16];
      std::uint8_t rows[16];
    } shapes{{1}, {}, {}};
    for (int i = 0; i < kRhs + 2; ++i) {
      shapes.row_bytes[i] =
          static_cast<std::uint16_t>(i >= kLhs && i < kRhs ? 4 * depth : kRowBytes);
      shapes.rows[i] = static_cast<std::uint8_t>(i < kRhs ? rows : depth);
    }
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  /// Otherwise each switch of threads would save 8 KB more.
  ~MatrixRegisters() { asm volatile("tilerelease"); }
  MatrixRegisters(const MatrixRegisters&) = delete;
  MatrixRegisters& operator=(const MatrixRegisters&) = delete;
  MatrixRegisters(MatrixRegisters&&) = delete;
  MatrixRegisters& operator=(MatrixRegisters&&) = delete;

  template <int kNumber>
  static void clear() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kNumber));
  }
  template <int kNumber>
  static void load(const std::byte* first, Index stride) {
    asm volatile("tileloadd (%0,%1), %%tmm%c2"
                 :
                 : "r"(first), "r"(stride), "i"(kNumber)
                 : "memory");
  }
  template <int kNumber>
  static void store(std::byte* first, Index stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1)"
                 :
                 : "r"(first), "r"(stride), "i"(kNumber)
                 : "memory");
  }
  template <int kTo, int kLeft, int kRight>
  static void add_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kTo), "i"(kLeft), "i"(kRight));
  }

  /// For what is read once, and should not evict the rest from the L1 cache.
  template <int kNumber>
  static void load_once(const std::byte* first, Index stride) {
    asm volatile("tileloaddt1 (%0,%1), %%tmm%c2"
                 :
                 : "r"(first), "r"(stride), "i"(kNumber)
                 : "memory");
  }
};

}  // namespace
}  // namespace tilemul::cpu::simd
