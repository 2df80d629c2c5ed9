#include "cpu/attention/kernels/matrices.hpp"
#include "cpu/attention/kernels/pairs.hpp"

namespace tilemul::cpu {

extern constinit const PairKernels kAmxPairs =
    kernels::pair_kernels(kernels::multiply_matrices, kernels::release_matrices);

}  // namespace tilemul::cpu
