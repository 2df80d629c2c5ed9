#include "cpu/model/gemm_table.hpp"
#include "cpu/simd/neon.hpp"

namespace tilemul::cpu {

extern constinit const GemmTable kNeonGemms =
    kernels::gemm_float_table<simd::F32, simd::F64>(Isa::neon);

}  // namespace tilemul::cpu
