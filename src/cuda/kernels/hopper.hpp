#pragma once

// The kernels that only compute capability 9.0 runs. Each type has a source file of its own.

#include "cuda/kernels/attention/passes.hpp"
#include "cuda/kernels/attention/warpgroup_engine.hpp"
#include "cuda/kernels/bands/warpgroups.hpp"
#include "cuda/kernels/entry_points.hpp"

namespace tilemul::cuda {

template <class Half, int kRows>
Kernel<BandArgs> warpgroup_band_kernel_up_to(int rows, bool lhs_along_depth, bool rhs_along_depth) {
  if constexpr (kRows > kTensorSide) {
    if (rows < kRows)
      return warpgroup_band_kernel_up_to<Half, kRows / 2>(rows, lhs_along_depth, rhs_along_depth);
  }
  if (lhs_along_depth) {
    return rhs_along_depth ? kernel_of<Banded<WarpgroupCore<Half, kRows, true, true>>>()
                           : kernel_of<Banded<WarpgroupCore<Half, kRows, true, false>>>();
  }
  return rhs_along_depth ? kernel_of<Banded<WarpgroupCore<Half, kRows, false, true>>>()
                         : kernel_of<Banded<WarpgroupCore<Half, kRows, false, false>>>();
}

template <class Half>
Kernel<BandArgs> warpgroup_band_kernel(int cell_rows, bool lhs_along_depth, bool rhs_along_depth) {
  return warpgroup_band_kernel_up_to<Half, 128>(cell_rows, lhs_along_depth, rhs_along_depth);
}

template <class Half>
Kernel<AttentionArgs> warpgroup_attention_kernel(Pass pass, int slab) {
  return slab == 64 ? attention_kernel<WarpgroupEngine<Half, 64>>(pass)
                    : attention_kernel<WarpgroupEngine<Half, 128>>(pass);
}

}  // namespace tilemul::cuda
