#include "cpu/model/gemm_table.hpp"
#include "cpu/simd/avx512bf16.hpp"

namespace tilemul::cpu {

extern constinit const GemmTable kAvx512Bf16Gemms =
    kernels::gemm_pairs_table<simd::BFloat16Pairs<simd::Dot>>(Isa::avx512bf16);

}  // namespace tilemul::cpu
