#include "cpu/model/gemm_table.hpp"
#include "cpu/simd/portable.hpp"

namespace tilemul::cpu {

extern constinit const GemmTable kPortableGemms =
    kernels::gemm_float_table<simd::F32, simd::F64>(Isa::portable);

}  // namespace tilemul::cpu
