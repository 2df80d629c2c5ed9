#pragma once

// The table of the CPU's product kernels. Each file of isa/ compiles it for one instruction set.
//
// Among the rows that accept the case, the planner takes the one with the lowest estimate, and the
// first on a tie. A row that reads weights in the matrix's own type rules out the rows of its kind
// (panel, one column or sampled) that need them widened.

#include "cpu/model/kernel_costs.hpp"
#include "cpu/sddmm/kernels/dots.hpp"
#include "cpu/sddmm/kernels/strips.hpp"
#include "cpu/simd/complex.hpp"
#include "cpu/simd/copy.hpp"
#include "cpu/simd/spin.hpp"
#include "cpu/spmm/kernels/groups.hpp"
#include "cpu/spmm/kernels/spmv.hpp"
#include "cpu/spmm/kernels/spmv_small.hpp"
#include "cpu/spmm/kernels/strips.hpp"
#include "cpu/spmm/kernels/unrolled.hpp"

namespace tilemul::cpu::kernels {

template <class Case>
static bool accepts_all(const Case& /*given*/) {
  return true;
}

/// On complex numbers, each multiply-add becomes two, plus a share of a shuffle.
template <SpmmCost (*kRealCost)(const SpmmCase&)>
static SpmmCost complex_cost(const SpmmCase& given) {
  SpmmCost cost = kRealCost(given);
  cost.per_block *= 2;
  return cost;
}

// clang-format off

/// Sparse × panel and the sampled product, for any wrapper V.
template <class V>
static constexpr void add_panel_kernels(KernelTable& table, const Arithmetic& arithmetic) {
  using enum Packing;
  const DType weights = arithmetic.operand;
  constexpr int kWide = kMostPanelVectors;
  if constexpr (!requires { &V::load_pairs; }) {
    constexpr int kWider = most_element_vectors(sizeof(typename V::Vec));
    table.spmm.add(arithmetic, {
      // name           weights  packing     panel   accepts             cost             entry point
      {"spmm_elements",   weights, elements,   kWider, accepts_elements,   unrolled_cost,   multiply_elements<V>},
      {"spmm_supernodes", weights, supernodes, kWide,  accepts_supernodes, supernodes_cost, multiply_columns<V>},
    });
  }
  if constexpr (requires { &V::pinned; }) {
    table.spmm.add(arithmetic, {
      {"spmm_groups",     weights, contiguous, kWide,  accepts_groups,     strips_cost,     multiply_groups<V>},
    });
  }
  table.spmm.add(arithmetic, {
      {"spmm_columns",    weights, sequential, kWide,  accepts_columns,    columns_cost,    multiply_columns<V>},
      {"spmm_squares",    weights, sequential, kWide,  accepts_squares,    unrolled_cost,   multiply_squares<V>},
      {"spmm_strips",     weights, strided,    kWide,  accepts_all,        strips_cost,     multiply_strips<V>},
  });
  table.sddmm.add(arithmetic, {
      // name        dots   accepts      cost                 entry point
      {"sddmm_strips", false, accepts_all, sampled_strips_cost, sample_strips<V>},
      {"sddmm_dots",   true,  accepts_all, sampled_dots_cost,   sample_dots<V>},
  });
}

/// Sparse × one column, on weights that stay `Stored` in memory.
template <class V, class Stored>
static constexpr void add_vector_kernels(KernelTable& table, const Arithmetic& arithmetic) {
  using enum Packing;
  const DType weights = kDTypeOf<Stored>;
  if constexpr (sizeof(Stored) > 2) {
    table.spmm.add(arithmetic, {
      {"spmv_elements", weights, elements,   0, accepts_elements, vector_elements_cost, multiply_elements_by_vector<V>},
      {"spmv_quads",    weights, contiguous, 0, accepts_quads,    quads_cost,           multiply_quads<Stored>},
    });
  }
  if constexpr (V::kLanes > 2) {
    table.spmm.add(arithmetic, {
      {"spmv_flat",     weights, contiguous, 0, accepts_flat,     flat_cost,            multiply_flat<V, Stored>},
    });
  }
  table.spmm.add(arithmetic, {
      {"spmv_dots",     weights, contiguous, 0, accepts_dots,     dots_cost,            multiply_dots<V, Stored>},
      {"spmv_axpy",     weights, contiguous, 0, accepts_axpy,     axpy_cost,            multiply_axpy<V, Stored>},
  });
}

/// The same kernels, on a wrapper that multiplies complex numbers.
template <class V>
static constexpr void add_complex_kernels(KernelTable& table, Isa isa) {
  using enum Packing;
  using T = typename V::Scalar;
  const DType weights = kDTypeOf<T>;
  const Arithmetic arithmetic{isa, weights, weights, 1, false, nullptr, nullptr};
  constexpr int kWide = V::kWidestTile;
  table.spmm.add(arithmetic, {
      {"spmv_elements", weights, elements,   0,                 accepts_elements, complex_cost<vector_elements_cost>, multiply_elements_by_vector<V>},
      {"spmv_dots",     weights, contiguous, 0,                 accepts_dots,     complex_cost<dots_cost>,            multiply_dots<V, T>},
      {"spmv_axpy",     weights, contiguous, 0,                 accepts_axpy,     complex_cost<axpy_cost>,            multiply_axpy<V, T>},
      {"spmm_elements", weights, elements,   kMostPanelVectors, accepts_elements, complex_cost<unrolled_cost>,        multiply_elements<V>},
      {"spmm_strips",   weights, strided,    kWide,             accepts_all,      complex_cost<strips_cost>,          multiply_strips<V>},
  });
  table.sddmm.add(arithmetic, {
      {"sddmm_dots", true, accepts_all, sampled_dots_cost, sample_dots<V>},
  });
}

/// Only CPUs with AMX are known to gather fast. On older ones, microcode that closes a side channel
/// slows gathers down.
template <class V>
static constexpr void add_gathering_kernels(KernelTable& table, void (*slices)(const SpmmArgs&)) {
  const DType weights = kDTypeOf<typename V::Scalar>;
  table.spmm.add({Isa::amx, weights, weights, 1, false, nullptr, spin<V>}, {
      {"spmv_slices", weights, Packing::slices, 0, accepts_elements, slices_cost, slices},
  });
}

/// The entry points and what they accept come from spmm/kernels/amx.hpp, which needs AVX-512.
template <class Amx>
static constexpr void add_matrix_kernels(KernelTable& table) {
  constexpr Arithmetic kArithmetic{Isa::amx, DType::bfloat16, DType::float32, 2, true, Amx::pack, Amx::spin};
  table.spmm.add(kArithmetic, {
      {"spmm_matrices", DType::bfloat16, Packing::strided, kMostPanelVectors, Amx::accepts, matrices_cost, Amx::multiply},
  });
  table.sddmm.add(kArithmetic, {
      {"sddmm_matrices", false, Amx::accepts, sampled_matrices_cost, Amx::sample},
  });
}

// clang-format on

template <class F32, class F64>
static constexpr KernelTable float_kernels(Isa isa) {
  const Arithmetic floats{isa, DType::float32, DType::float32, 1, false, nullptr, spin<F32>};
  const Arithmetic doubles{isa, DType::float64, DType::float64, 1, false, nullptr, spin<F64>};
  KernelTable table;
  add_vector_kernels<F32, Float16>(table, floats);
  add_vector_kernels<F32, BFloat16>(table, floats);
  add_vector_kernels<F32, float>(table, floats);
  add_vector_kernels<F64, double>(table, doubles);
  add_panel_kernels<F32>(table, floats);
  add_panel_kernels<F64>(table, doubles);
  add_complex_kernels<ComplexOf<F32>>(table, isa);
  add_complex_kernels<ComplexOf<F64>>(table, isa);
  return table;
}

template <class Pairs>
static constexpr KernelTable bfloat16_kernels(Isa isa) {
  KernelTable table;
  add_panel_kernels<Pairs>(
      table, {isa, DType::bfloat16, DType::float32, 2, false, pack_pairs<Pairs>, spin<Pairs>});
  return table;
}

}  // namespace tilemul::cpu::kernels
