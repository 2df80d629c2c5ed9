#include "cpu/spmm/kernels/amx.hpp"

#include "cpu/model/kernel_table.hpp"

namespace tilemul::cpu {

extern constinit const KernelTable kAmxKernels = kernels::amx_kernels<Amx>();

}  // namespace tilemul::cpu
