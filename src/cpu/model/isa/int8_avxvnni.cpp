#include "cpu/model/int8_table.hpp"

namespace tilemul::cpu {
namespace {

struct Dots {
  using Vec = std::int32_t __attribute__((vector_size(32)));
  static constexpr int kVectors = 2;
  static constexpr int kInstructions = 1;
  static constexpr int kOffset = 128;

  template <class Ints>
  static Ints dot(Ints sums, Ints units, Ints weights) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(units), "x"(weights));
    return sums;
  }
};

}  // namespace

extern constinit const KernelTable kAvxVnniKernels =
    kernels::int8_kernels<Dots>(Isa::avx2, "spmm_vnni", "spmv_vnni", "spmm_vnni_slabs");

}  // namespace tilemul::cpu
