#include "cpu/simd/avx512.hpp"

#include "cpu/kernels/make_table.hpp"

namespace tilemul::cpu {

constinit const Kernels kAvx512Kernels = kernels::make_table<simd::F32, simd::F64>();

}  // namespace tilemul::cpu
