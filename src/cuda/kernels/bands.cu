#include "cuda/kernels/bands/warps.hpp"
#include "cuda/kernels/entry_points.hpp"

namespace tilemul::cuda {
namespace {

template <class Half>
Kernel<BandArgs> band_kernel_of(int cell_rows) {
  return cell_rows == 16 ? kernel_of<WarpBand<Half, 16>>() : kernel_of<WarpBand<Half, 32>>();
}

}  // namespace

Kernel<BandArgs> band_kernel(DType dtype, int cell_rows) {
  return dtype == DType::float16 ? band_kernel_of<Float16>(cell_rows)
                                 : band_kernel_of<BFloat16>(cell_rows);
}

}  // namespace tilemul::cuda
