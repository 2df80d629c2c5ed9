#include "cpu/simd/avx512.hpp"

#include "cpu/model/kernel_table.hpp"

namespace tilemul::cpu {

extern constinit const KernelTable kAvx512Kernels =
    kernels::float_kernels<simd::F32, simd::F64>(Isa::avx512);

}  // namespace tilemul::cpu
