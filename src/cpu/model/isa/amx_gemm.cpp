#include "cpu/grouped/kernels/matrices.hpp"
#include "cpu/model/gemm_table.hpp"

namespace tilemul::cpu {

extern constinit const GemmTable kAmxGemms = kernels::gemm_matrices_table<kernels::GemmMatrices>();

}  // namespace tilemul::cpu
