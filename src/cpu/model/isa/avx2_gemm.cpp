#include "cpu/model/gemm_table.hpp"
#include "cpu/simd/avx2.hpp"

namespace tilemul::cpu {

extern constinit const GemmTable kAvx2Gemms =
    kernels::gemm_float_table<simd::F32, simd::F64>(Isa::avx2);

}  // namespace tilemul::cpu
