#include "cpu/simd/avx512bf16.hpp"

#include "cpu/model/kernel_table.hpp"

namespace tilemul::cpu {
namespace {

struct Dot {
  static __m512 add_products(__m512 sums, __m512 a, __m512 b) {
    return _mm512_dpbf16_ps(sums, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
  }
};

}  // namespace

extern constinit const KernelTable kAvx512Bf16Kernels =
    kernels::bfloat16_kernels<simd::BFloat16Pairs<Dot>>(Isa::avx512bf16);

}  // namespace tilemul::cpu
