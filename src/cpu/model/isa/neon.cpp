#include "cpu/simd/neon.hpp"

#include "cpu/model/kernel_table.hpp"

namespace tilemul::cpu {

extern constinit const KernelTable kNeonKernels =
    kernels::float_kernels<simd::F32, simd::F64>(Isa::neon);

}  // namespace tilemul::cpu
