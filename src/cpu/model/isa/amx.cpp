#include "cpu/spmm/kernels/amx.hpp"

#include "cpu/model/kernel_table.hpp"
#include "cpu/spmm/kernels/spmv_slices.hpp"

namespace tilemul::cpu {

static constexpr KernelTable amx_kernels() {
  KernelTable table;
  kernels::add_gathering_kernels<simd::F32>(table, kernels::multiply_slices<float>);
  kernels::add_gathering_kernels<simd::F64>(table, kernels::multiply_slices<double>);
  kernels::add_matrix_kernels<Amx>(table);
  return table;
}

extern constinit const KernelTable kAmxKernels = amx_kernels();

}  // namespace tilemul::cpu
