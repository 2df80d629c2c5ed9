#include "cpu/simd/portable.hpp"

#include "cpu/model/kernel_table.hpp"

namespace tilemul::cpu {

extern constinit const KernelTable kPortableKernels =
    kernels::float_kernels<simd::F32, simd::F64>(Isa::portable);

}  // namespace tilemul::cpu
