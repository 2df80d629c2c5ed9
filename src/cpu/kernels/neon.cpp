#include "cpu/simd/neon.hpp"

#include "cpu/kernels/make_table.hpp"

namespace tilemul::cpu {

constinit const Kernels kNeonKernels = kernels::make_table<simd::F32, simd::F64>();

}  // namespace tilemul::cpu
