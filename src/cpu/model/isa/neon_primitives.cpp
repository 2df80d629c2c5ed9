#include "cpu/model/primitive_table.hpp"
#include "cpu/simd/neon.hpp"

namespace tilemul::cpu {

extern constinit const PrimitivesByType kNeonPrimitives =
    kernels::make_primitives<simd::F32, simd::F64>();

}  // namespace tilemul::cpu
