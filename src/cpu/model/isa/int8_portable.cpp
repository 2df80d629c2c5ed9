#include "cpu/model/int8_table.hpp"
#include "cpu/simd/byte_pairs.hpp"

namespace tilemul::cpu {
namespace {

struct Dots {
  using Vec = kernels::Quad;
  static constexpr int kVectors = 2;
  static constexpr int kInstructions = 8;
  static constexpr int kOffset = 0;

  // Two products of 128 and 127 fit in 16 bits.
  static Vec dot(Vec sums, Vec units, Vec weights) {
    using Unsigned = std::uint32_t __attribute__((vector_size(sizeof(Vec))));
    const simd::BytePairs<Vec> x(units);
    const simd::BytePairs<Vec> w(weights);
    const auto pairs = Vec(x.even * w.even + x.odd * w.odd);
    return sums + (Vec(Unsigned(pairs) << 16) >> 16) + (pairs >> 16);
  }
};

}  // namespace

extern constinit const KernelTable kPortableInt8Kernels =
    kernels::int8_kernels<Dots>(Isa::portable, "spmm_pairs", "spmv_pairs", "spmm_pairs_slabs");

}  // namespace tilemul::cpu
