#include "cpu/model/gemm_table.hpp"
#include "cpu/simd/avx512.hpp"

namespace tilemul::cpu {

extern constinit const GemmTable kAvx512Gemms =
    kernels::gemm_float_table<simd::F32, simd::F64>(Isa::avx512);

}  // namespace tilemul::cpu
