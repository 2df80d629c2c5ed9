#include <arm_neon.h>

#include "cpu/model/int8_table.hpp"

namespace tilemul::cpu {
namespace {

struct Dots {
  using Vec = kernels::Quad;
  static constexpr int kVectors = 4;
  static constexpr int kInstructions = 4;
  static constexpr int kOffset = 0;

  // Two products of 128 and 127 fit in 16 bits.
  static Vec dot(Vec sums, Vec units, Vec weights) {
    const auto x = int8x16_t(units);
    const auto w = int8x16_t(weights);
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w)), vmull_high_s8(x, w));
    return Vec(vpadalq_s16(int32x4_t(sums), pairs));
  }
};

}  // namespace

extern constinit const KernelTable kNeonInt8Kernels =
    kernels::int8_kernels<Dots>(Isa::neon, "spmm_pairs", "spmv_pairs", "spmm_pairs_slabs");

}  // namespace tilemul::cpu
