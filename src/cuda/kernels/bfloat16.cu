#include "cuda/kernels/tensor.hpp"

namespace tilemul::cuda {

template Kernel<ProductArgs> tensor_kernel<BFloat16>(int, bool, bool);
template Kernel<AttentionArgs> tensor_attention_kernel<BFloat16>(Pass, int);

}  // namespace tilemul::cuda
