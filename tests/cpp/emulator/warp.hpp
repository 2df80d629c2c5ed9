#pragma once

// The instructions that a warp executes together, as NVIDIA's PTX manual defines them. In its terms
// lane 4g + t has the groupID g and the threadID_in_group t.

#include <array>
#include <cstdint>

#include "cuda/kernels/shared_matrix.hpp"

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

/// One lane's operands of wgmma.m64nNk16.
struct GroupProduct {
  struct Factor {
    cuda::SharedMatrix matrix;
    bool along_depth;
  };

  bool is_bfloat16;
  bool adds = true;
  int cols;
  /// Without an address, it is in the registers.
  Factor a{};
  std::array<std::uint32_t, 4> a_registers{};
  Factor b;
  std::array<float, 4>* c;
};

/// The 16 rows of it that fall to warp `number` of the four.
void multiply_group_matrices(const std::array<const GroupProduct*, kLanes>& lanes, int number);

}  // namespace tilemul::emulator
