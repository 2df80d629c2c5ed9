#include "cpu/attention/kernels/dense.hpp"
#include "cpu/attention/kernels/pairs.hpp"

namespace tilemul::cpu {
namespace {

void release_nothing() {}

}  // namespace

extern constinit const PairKernels kAvx512Bf16Pairs =
    kernels::pair_kernels(kernels::multiply_dense<simd::BFloat16Pairs<simd::Dot>>, release_nothing);

}  // namespace tilemul::cpu
