#include "cpu/model/int8_table.hpp"
#include "cpu/simd/avx512.hpp"
#include "cpu/spmm/kernels/int8_amx.hpp"

namespace tilemul::cpu {
namespace {

struct Dots {
  using Vec = std::int32_t __attribute__((vector_size(64)));
  static constexpr int kVectors = 4;
  static constexpr int kInstructions = 1;
  static constexpr int kOffset = 128;

  // With the intrinsic, GCC 12 copies each sum to another register and back.
  template <class Ints>
  static Ints dot(Ints sums, Ints units, Ints weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(units), "v"(weights));
    return sums;
  }

  static __m128i low_bytes(Vec lanes) { return _mm512_cvtepi32_epi8(__m512i(lanes)); }
};

}  // namespace

extern constinit const KernelTable kAvx512VnniKernels =
    kernels::int8_kernels<Dots>(Isa::avx512, "spmm_vnni", "spmv_vnni", "spmm_vnni_slabs");

// Every CPU with AMX has these dot products, which do all but the multiplication.
extern constinit const KernelTable kAmxInt8Kernels = [] {
  using namespace kernels;
  KernelTable table;
  table.spmm.add(slab_arithmetic<Dots>(Isa::amx, spin_byte_matrices),
                 {{"spmm_matrices", DType::int8, Packing::slabs, 0, accepts_any_block,
                   int8_matrices_cost, multiply_slab_matrices}});
  return table;
}();

}  // namespace tilemul::cpu
