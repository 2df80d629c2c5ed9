#include "cpu/simd/avx2.hpp"

#include "cpu/model/kernel_table.hpp"

namespace tilemul::cpu {

extern constinit const KernelTable kAvx2Kernels =
    kernels::float_kernels<simd::F32, simd::F64>(Isa::avx2);

}  // namespace tilemul::cpu
