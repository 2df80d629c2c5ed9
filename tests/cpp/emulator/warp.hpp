#pragma once

// The instructions that a warp executes together, as NVIDIA's PTX manual defines them. In the
// manual's terms, lane 4g + t has the groupID g and the threadID_in_group t.

#include <array>
#include <cstdint>

namespace tilemul::emulator {

inline constexpr int kLanes = 32;

/// One lane's operands and results.
struct Registers {
  std::uint64_t value;
  int bits;
  const void* row;
  std::array<std::uint32_t, 4> a;
  std::array<std::uint32_t, 2> b;
  std::array<float, 4> c;
};
using Warp = std::array<Registers, kLanes>;

/// shfl.sync.bfly, of `value` by `bits`.
void shuffle_warp(Warp& warp);
/// ldmatrix.m8n8.x4, from `row` into `a`. Returns false if two rows of a matrix share their banks.
bool load_warp_matrices(Warp& warp, bool transposed);
/// mma.m16n8k16.row.col with sums in float32, rounded toward zero as tensor cores round them.
void multiply_warp_matrices(Warp& warp, bool is_bfloat16);

}  // namespace tilemul::emulator
