#include "cuda/kernels/hopper.hpp"

namespace tilemul::cuda {

template Kernel<BandArgs> warpgroup_band_kernel<Float16>(int, bool, bool);
template Kernel<AttentionArgs> warpgroup_attention_kernel<Float16>(Pass, int);

}  // namespace tilemul::cuda
