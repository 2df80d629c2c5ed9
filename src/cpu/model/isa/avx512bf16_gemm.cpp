#include "cpu/model/gemm_table.hpp"
#include "cpu/simd/avx512bf16.hpp"

namespace tilemul::cpu {
namespace {

struct Dot {
  static __m512 add_products(__m512 sums, __m512 a, __m512 b) {
    return _mm512_dpbf16_ps(sums, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
  }
};

}  // namespace

extern constinit const GemmTable kAvx512Bf16Gemms =
    kernels::gemm_pairs_table<simd::BFloat16Pairs<Dot>>(Isa::avx512bf16);

}  // namespace tilemul::cpu
