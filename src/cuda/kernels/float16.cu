#include "cuda/kernels/tensor.hpp"

namespace tilemul::cuda {

template Kernel<ProductArgs> tensor_kernel<Float16>(int, bool, bool);
template Kernel<AttentionArgs> tensor_attention_kernel<Float16>(Pass, int);

}  // namespace tilemul::cuda
