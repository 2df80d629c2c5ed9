#include "cpu/simd/avx512bf16.hpp"

#include "cpu/model/kernel_table.hpp"

namespace tilemul::cpu {

extern constinit const KernelTable kAvx512Bf16Kernels =
    kernels::bfloat16_kernels<simd::BFloat16Pairs<simd::Dot>>(Isa::avx512bf16);

}  // namespace tilemul::cpu
