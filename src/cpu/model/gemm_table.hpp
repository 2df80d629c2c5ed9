#pragma once

// The table of the kernels of dense experts. Each group of tokens takes the row with the lowest
// cost among those that accept it.

#include "cpu/grouped/kernels/vectors.hpp"
#include "cpu/simd/copy.hpp"

namespace tilemul::cpu::kernels {

[[maybe_unused]] static bool accepts_any_gemm(const GemmCase& /*given*/) { return true; }
[[maybe_unused]] static bool accepts_gemm_dots(const GemmCase& given) {
  return given.along_depth && given.tokens <= kFewGemmTokens;
}
[[maybe_unused]] static bool accepts_gemm_axpy(const GemmCase& given) {
  return !given.along_depth && given.tokens <= kFewGemmTokens;
}

/// Assumes two vector multiply-adds per cycle, on weights that are read in place.
[[maybe_unused]] static double few_tokens_cost(const GemmCase& given) {
  return static_cast<double>(given.tokens) / (2 * given.lanes);
}

/// Assumes `kTerms` multiply-adds per lane and cycle. Lanes that run along the tokens may idle, and
/// a vector of weights takes about two cycles to pack.
template <int kTerms>
static double gemm_tiles_cost(const GemmCase& given) {
  const Index step = given.along_depth ? given.lanes : 1;
  const Index tokens = (given.tokens + step - 1) / step * step;
  return (static_cast<double>(tokens) / kTerms + 2) / given.lanes;
}

// clang-format off

template <class V>
static constexpr void add_gemm_tiles(GemmTable& table, const Arithmetic& arithmetic) {
  constexpr int kTerms = requires { &V::load_pairs; } ? 4 : 2;
  table.add(arithmetic, {
      // name      weights             strip             granule  accepts      cost                     entry point
      {"gemm_tiles", arithmetic.operand, kStripVectors<V>, 1, accepts_any_gemm, gemm_tiles_cost<kTerms>, multiply_gemm_tiles<V, typename V::Scalar, 8>},
  });
}

/// For a few tokens, on weights that stay `Stored` in memory.
template <class V, class Stored>
static constexpr void add_gemm_for_few(GemmTable& table, const Arithmetic& arithmetic) {
  constexpr int kTallest = sizeof(Stored) > 2 ? 8 : kFewGemmTokens;
  table.add(arithmetic, {
      {"gemm_dots",  kDTypeOf<Stored>, 0,                1, accepts_gemm_dots, few_tokens_cost, multiply_gemm_dots<V, Stored>},
      {"gemm_axpy",  kDTypeOf<Stored>, kStripVectors<V>, 1, accepts_gemm_axpy, few_tokens_cost, multiply_gemm_tiles<V, Stored, kTallest>},
  });
}

/// A product of matrix registers takes 16 cycles, and loading them from L2 takes as long again.
template <class Matrices>
static constexpr GemmTable gemm_matrices_table() {
  GemmTable table;
  table.add({Isa::amx, DType::bfloat16, DType::float32, 2, true, Matrices::pack, nullptr}, {
      {"gemm_matrices", DType::bfloat16, Matrices::kStripVectors, kMatrixRegisterSide, accepts_any_gemm, gemm_tiles_cost<16>, Matrices::multiply},
  });
  return table;
}

// clang-format on

template <class F32, class F64>
static constexpr GemmTable gemm_float_table(Isa isa) {
  const Arithmetic floats{isa, DType::float32, DType::float32, 1, false, nullptr, nullptr};
  const Arithmetic doubles{isa, DType::float64, DType::float64, 1, false, nullptr, nullptr};
  GemmTable table;
  add_gemm_for_few<F32, Float16>(table, floats);
  add_gemm_for_few<F32, BFloat16>(table, floats);
  add_gemm_for_few<F32, float>(table, floats);
  add_gemm_for_few<F64, double>(table, doubles);
  add_gemm_tiles<F32>(table, floats);
  add_gemm_tiles<F64>(table, doubles);
  return table;
}

template <class Pairs>
static constexpr GemmTable gemm_pairs_table(Isa isa) {
  GemmTable table;
  add_gemm_tiles<Pairs>(
      table, {isa, DType::bfloat16, DType::float32, 2, false, pack_pairs<Pairs>, nullptr});
  return table;
}

}  // namespace tilemul::cpu::kernels
