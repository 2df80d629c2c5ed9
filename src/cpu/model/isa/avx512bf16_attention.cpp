#include "cpu/attention/kernels/dense.hpp"
#include "cpu/attention/kernels/pairs.hpp"

namespace tilemul::cpu {

extern constinit const PairKernels kAvx512Bf16Pairs =
    kernels::pair_kernels(kernels::multiply_dense<simd::BFloat16Pairs<simd::Dot>>, [] {});

}  // namespace tilemul::cpu
