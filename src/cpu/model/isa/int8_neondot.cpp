#include <arm_neon.h>

#include "cpu/model/int8_table.hpp"

namespace tilemul::cpu {
namespace {

struct Dots {
  using Vec = kernels::Quad;
  static constexpr int kVectors = 4;
  static constexpr int kInstructions = 1;
  static constexpr int kOffset = 0;

  static Vec dot(Vec sums, Vec units, Vec weights) {
    return Vec(vdotq_s32(int32x4_t(sums), int8x16_t(units), int8x16_t(weights)));
  }
};

}  // namespace

extern constinit const KernelTable kNeonDotKernels =
    kernels::int8_kernels<Dots>(Isa::neon, "spmm_sdot", "spmv_sdot", "spmm_sdot_slabs");

}  // namespace tilemul::cpu
