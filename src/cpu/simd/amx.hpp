#pragma once

// The eight matrix registers of Intel's AMX. This uses assembly because GCC's intrinsics take no
// template argument for a register, and do not tell the compiler which memory they touch.

#include <cstddef>
#include <cstdint>

#include "tilemul/types.hpp"

namespace tilemul::cpu::simd {
namespace {

/// Configures the registers for its lifetime. 0–3 hold sums, `rows` × 16 floats. 4 and 5 hold the
/// left operand, `rows` × `depth` pairs. 6 and 7 hold the right one, `depth` × 16 pairs.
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
  /// Releases the registers, or each context switch would have to save 8 KB more.
  ~MatrixRegisters() { asm volatile("tilerelease"); }
  MatrixRegisters(const MatrixRegisters&) = delete;
  MatrixRegisters& operator=(const MatrixRegisters&) = delete;
  MatrixRegisters(MatrixRegisters&&) = delete;
  MatrixRegisters& operator=(MatrixRegisters&&) = delete;

  /// For many short uses, without an object: configures all registers at their full size. It checks
  /// first, since configuring takes as long as eight products. The configuration lasts until
  /// `release`, or until other code changes it.
  static void keep_whole() {
    constexpr std::uint64_t kBytes = 0x0040'0040'0040'0040;
    alignas(kRowBytes) static constexpr std::uint64_t kWhole[8] = {
        1, 0, kBytes, kBytes, 0, 0, 0x1010'1010'1010'1010};
    alignas(kRowBytes) std::uint64_t now[8];
    asm volatile("sttilecfg %0" : "=m"(now));
    if (now[2] != kWhole[2] || now[3] != kWhole[3] || now[6] != kWhole[6])
      asm volatile("ldtilecfg %0" : : "m"(kWhole));
  }
  static void release() { asm volatile("tilerelease"); }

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

  /// For data that is read once, and should not evict other data from the L1 cache.
  template <int kNumber>
  static void load_once(const std::byte* first, Index stride) {
    asm volatile("tileloaddt1 (%0,%1), %%tmm%c2"
                 :
                 : "r"(first), "r"(stride), "i"(kNumber)
                 : "memory");
  }
  /// Adds products of unsigned bytes on the left and signed bytes on the right to int32 sums. Four
  /// bytes take the place of a pair.
  template <int kTo, int kLeft, int kRight>
  static void add_byte_product() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kTo), "i"(kLeft), "i"(kRight));
  }
};

}  // namespace
}  // namespace tilemul::cpu::simd
