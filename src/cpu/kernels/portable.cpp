#include "cpu/simd/portable.hpp"

#include "cpu/kernels/make_table.hpp"

namespace tilemul::cpu {

constinit const Kernels kPortableKernels = kernels::make_table<simd::F32, simd::F64>();

}  // namespace tilemul::cpu
