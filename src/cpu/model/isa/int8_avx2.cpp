#include <immintrin.h>

#include "cpu/model/int8_table.hpp"

namespace tilemul::cpu {
namespace {

// The units take the signs of the weights. Two products of 128 and 127 fit in 16 bits, so nothing
// saturates, as it would with units of up to 255.
struct Dots {
  using Vec = std::int32_t __attribute__((vector_size(32)));
  static constexpr int kVectors = 2;
  static constexpr int kInstructions = 3;
  static constexpr int kOffset = 0;

  static Vec dot(Vec sums, Vec units, Vec weights) {
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(__m256i(weights)),
                                               _mm256_sign_epi8(__m256i(units), __m256i(weights)));
    return sums + Vec(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
  static kernels::Quad dot(kernels::Quad sums, kernels::Quad units, kernels::Quad weights) {
    const __m128i pairs = _mm_maddubs_epi16(_mm_abs_epi8(__m128i(weights)),
                                            _mm_sign_epi8(__m128i(units), __m128i(weights)));
    return sums + kernels::Quad(_mm_madd_epi16(pairs, _mm_set1_epi16(1)));
  }
};

}  // namespace

extern constinit const KernelTable kAvx2Int8Kernels =
    kernels::int8_kernels<Dots>(Isa::avx2, "spmm_signs", "spmv_signs", "spmm_signs_slabs");

}  // namespace tilemul::cpu
