#pragma once

// The kernels on tensor cores. Each type has its own source file, so that they compile in parallel.
// With TILEMUL_REFUSE_SPILLS, the build fails if one of them spills registers.

#include "cuda/kernels/attention/passes.hpp"
#include "cuda/kernels/entry_points.hpp"
#include "cuda/kernels/tensor_core.hpp"

namespace tilemul::cuda {

template <class Half, int kRows>
Kernel<ProductArgs> tensor_kernel_up_to(int rows, bool lhs_along_depth, bool rhs_along_depth) {
  if constexpr (kRows > kTensorSide) {
    if (rows < kRows)
      return tensor_kernel_up_to<Half, kRows / 2>(rows, lhs_along_depth, rhs_along_depth);
  }
  if (lhs_along_depth) {
    return rhs_along_depth ? kernel_of<Tiled<TensorCore<Half, kRows, true, true>>>()
                           : kernel_of<Tiled<TensorCore<Half, kRows, true, false>>>();
  }
  return rhs_along_depth ? kernel_of<Tiled<TensorCore<Half, kRows, false, true>>>()
                         : kernel_of<Tiled<TensorCore<Half, kRows, false, false>>>();
}

template <class Half>
Kernel<ProductArgs> tensor_kernel(int rows, bool lhs_along_depth, bool rhs_along_depth) {
  return tensor_kernel_up_to<Half, 128>(rows, lhs_along_depth, rhs_along_depth);
}

template <class Half>
Kernel<AttentionArgs> tensor_attention_kernel(Pass pass, int slab) {
  return slab == 64 ? attention_kernel<TensorEngine<Half, 64>>(pass)
                    : attention_kernel<TensorEngine<Half, 128>>(pass);
}

}  // namespace tilemul::cuda
