#include "cpu/model/int8_table.hpp"
#include "cpu/simd/avx512.hpp"
#include "cpu/simd/byte_pairs.hpp"

namespace tilemul::cpu {
namespace {

struct Dots {
  using Vec = std::int32_t __attribute__((vector_size(64)));
  static constexpr int kVectors = 4;
  static constexpr int kInstructions = 4;
  static constexpr int kOffset = 0;

  template <class Ints>
  static Ints dot(Ints sums, Ints units, Ints weights) {
    const simd::BytePairs<Ints> x(units);
    const simd::BytePairs<Ints> w(weights);
    if constexpr (sizeof(Ints) == sizeof(Vec)) {
      return sums + Ints(_mm512_madd_epi16(__m512i(x.even), __m512i(w.even))) +
             Ints(_mm512_madd_epi16(__m512i(x.odd), __m512i(w.odd)));
    } else {
      return sums + Ints(_mm_madd_epi16(__m128i(x.even), __m128i(w.even))) +
             Ints(_mm_madd_epi16(__m128i(x.odd), __m128i(w.odd)));
    }
  }

  static __m128i low_bytes(Vec lanes) { return _mm512_cvtepi32_epi8(__m512i(lanes)); }
};

}  // namespace

extern constinit const KernelTable kAvx512Int8Kernels =
    kernels::int8_kernels<Dots>(Isa::avx512, "spmm_pairs", "spmv_pairs", "spmm_pairs_slabs");

}  // namespace tilemul::cpu
