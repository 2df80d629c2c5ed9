#include "cpu/model/primitive_table.hpp"
#include "cpu/simd/avx512.hpp"

namespace tilemul::cpu {

extern constinit const PrimitivesByType kAvx512Primitives =
    kernels::make_primitives<simd::F32, simd::F64>();

}  // namespace tilemul::cpu
