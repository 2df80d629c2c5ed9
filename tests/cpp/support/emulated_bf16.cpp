// The bfloat16 kernels with VDPBF16PS written in plain AVX-512, for CPUs without that instruction.

#include "cpu/model/features.hpp"
#include "cpu/model/kernel_table.hpp"
#include "cpu/simd/avx512bf16.hpp"

namespace tilemul::cpu {
namespace {

struct EmulatedDot {
  static __m512 low(__m512 pairs) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(pairs), 16));
  }
  static __m512 high(__m512 pairs) {
    return _mm512_castsi512_ps(
        _mm512_slli_epi32(_mm512_srli_epi32(_mm512_castps_si512(pairs), 16), 16));
  }
  static __m512 add_products(__m512 sums, __m512 a, __m512 b) {
    return _mm512_fmadd_ps(low(a), low(b), _mm512_fmadd_ps(high(a), high(b), sums));
  }
};

}  // namespace

// These three definitions replace the library's own at link time.
extern constinit const KernelTable kAvx512Bf16Kernels =
    kernels::bfloat16_kernels<simd::BFloat16Pairs<EmulatedDot>>(Isa::avx512bf16);

Features detect_features() {
  return __builtin_cpu_supports("avx512bw") ? kAvx2 | kAvx512 | kAvx512Bf16 : 0;
}

bool request_matrix_registers() { return false; }

}  // namespace tilemul::cpu
