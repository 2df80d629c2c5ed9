#include "emulator/warp.hpp"

#include <cmath>
#include <cstring>

#include "matrix/scalar.hpp"

namespace tilemul::emulator {

void shuffle_warp(Warp& warp) {
  std::array<std::uint64_t, kLanes> values{};
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = warp[lane].value;
  for (int lane = 0; lane < kLanes; ++lane)
    warp[lane].value = values[(lane ^ warp[lane].bits) % kLanes];
}

bool load_warp_matrices(Warp& warp, bool transposed) {
  bool is_free_of_conflicts = true;
  for (int matrix = 0; matrix < 4; ++matrix) {
    std::array<std::array<std::uint16_t, 8>, 8> rows{};
    unsigned banks = 0;
    for (int row = 0; row < 8; ++row) {
      const void* address = warp[8 * matrix + row].row;
      std::memcpy(rows[row].data(), address, 16);
      banks |= 1U << reinterpret_cast<std::uintptr_t>(address) / 16 % 8;
    }
    is_free_of_conflicts = is_free_of_conflicts && banks == 0xff;
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto element = [&](int col) -> std::uint32_t {
        return transposed ? rows[col][lane / 4] : rows[lane / 4][col];
      };
      warp[lane].a[matrix] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
    }
  }
  return is_free_of_conflicts;
}

void multiply_warp_matrices(Warp& warp, bool is_bfloat16) {
  const auto element = [&](const auto& registers, int i) -> double {
    const auto bits = static_cast<std::uint16_t>(registers[i / 2] >> i % 2 * 16);
    return is_bfloat16 ? widen(BFloat16{bits}) : widen(Float16{bits});
  };
  std::array<std::array<double, 16>, 16> a;
  std::array<std::array<double, 8>, 16> b;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int g = lane / 4;
    const int t = lane % 4;
    for (int i = 0; i < 8; ++i) {
      const bool is_upper_row = i < 2 || (i >= 4 && i < 6);
      a[is_upper_row ? g : g + 8][2 * t + i % 2 + (i < 4 ? 0 : 8)] = element(warp[lane].a, i);
    }
    for (int i = 0; i < 4; ++i) b[2 * t + i % 2 + (i < 2 ? 0 : 8)][g] = element(warp[lane].b, i);
  }
  std::array<std::array<double, 8>, 16> products{};
  for (int row = 0; row < 16; ++row) {
    for (int term = 0; term < 16; ++term) {
      for (int col = 0; col < 8; ++col) products[row][col] += a[row][term] * b[term][col];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const double exact =
          warp[lane].c[i] + products[lane / 4 + (i < 2 ? 0 : 8)][lane % 4 * 2 + i % 2];
      const auto nearest = static_cast<float>(exact);
      warp[lane].c[i] = std::abs(nearest) > std::abs(exact) && std::isfinite(nearest)
                            ? float_of(bits_of(nearest) - 1)
                            : nearest;
    }
  }
}

}  // namespace tilemul::emulator
