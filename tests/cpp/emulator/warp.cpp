#include "emulator/warp.hpp"

#include <cmath>
#include <cstring>

#include "matrix/scalar.hpp"

namespace tilemul::emulator {
namespace {

using Lhs = std::array<std::array<double, 16>, 16>;
using Rhs = std::array<std::array<double, 8>, 16>;

double value_of(std::uint32_t bits, bool is_bfloat16) {
  const auto half = static_cast<std::uint16_t>(bits);
  return is_bfloat16 ? widen(BFloat16{half}) : widen(Float16{half});
}

void take_lhs(Lhs& a, int lane, const std::array<std::uint32_t, 4>& registers, bool is_bfloat16) {
  const int g = lane / 4;
  for (int i = 0; i < 8; ++i) {
    const bool is_upper_row = i < 2 || (i >= 4 && i < 6);
    a[is_upper_row ? g : g + 8][lane % 4 * 2 + i % 2 + (i < 4 ? 0 : 8)] =
        value_of(registers[i / 2] >> i % 2 * 16, is_bfloat16);
  }
}

// The swizzle works on the bits of the address: those from 7 up flip those from 4 up.
double element_of(const GroupProduct::Factor& factor, int outer, int depth, bool is_bfloat16) {
  const std::uintptr_t pitch = factor.matrix.row_bytes;
  const std::uintptr_t bytes = 2 * std::uintptr_t(factor.along_depth ? depth : outer);
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(factor.matrix.first) +
                                 (factor.along_depth ? outer : depth) * pitch +
                                 (bytes & (pitch - 1)) + (bytes >= pitch ? cuda::kPanelBytes : 0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return value_of(*reinterpret_cast<const std::uint16_t*>(address ^ (address >> 3 & (pitch - 16))),
                  is_bfloat16);
}

template <class SumsOf>
void add_product(const Lhs& a, const Rhs& b, const SumsOf& sums_of) {
  Rhs products{};
  for (int row = 0; row < 16; ++row) {
    for (int term = 0; term < 16; ++term) {
      for (int col = 0; col < 8; ++col) products[row][col] += a[row][term] * b[term][col];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    std::array<float, 4>& c = sums_of(lane);
    for (int i = 0; i < 4; ++i) {
      const double exact = c[i] + products[lane / 4 + (i < 2 ? 0 : 8)][lane % 4 * 2 + i % 2];
      const auto nearest = static_cast<float>(exact);
      c[i] = std::abs(nearest) > std::abs(exact) && std::isfinite(nearest)
                 ? float_of(bits_of(nearest) - 1)
                 : nearest;
    }
  }
}

}  // namespace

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
  Lhs a;
  Rhs b;
  for (int lane = 0; lane < kLanes; ++lane) {
    take_lhs(a, lane, warp[lane].a, is_bfloat16);
    for (int i = 0; i < 4; ++i) {
      b[lane % 4 * 2 + i % 2 + (i < 2 ? 0 : 8)][lane / 4] =
          value_of(warp[lane].b[i / 2] >> i % 2 * 16, is_bfloat16);
    }
  }
  add_product(
      a, b, [&](int lane) -> auto& { return warp[lane].c; });
}

void multiply_group_matrices(const std::array<const GroupProduct*, kLanes>& lanes, int number) {
  const GroupProduct& product = *lanes[0];
  Lhs a;
  if (product.a.matrix.first == nullptr) {
    for (int lane = 0; lane < kLanes; ++lane)
      take_lhs(a, lane, lanes[lane]->a_registers, product.is_bfloat16);
  } else {
    for (int i = 0; i < 16 * 16; ++i)
      a[i / 16][i % 16] = element_of(product.a, 16 * number + i / 16, i % 16, product.is_bfloat16);
  }
  for (int eighth = 0; eighth < product.cols / 8; ++eighth) {
    Rhs b;
    for (int i = 0; i < 16 * 8; ++i)
      b[i / 8][i % 8] = element_of(product.b, 8 * eighth + i % 8, i / 8, product.is_bfloat16);
    add_product(
        a, b, [&](int lane) -> auto& {
          if (!product.adds) lanes[lane]->c[eighth] = {};
          return lanes[lane]->c[eighth];
        });
  }
}

}  // namespace tilemul::emulator
