#pragma once

// The rows of the kernel table for int8. Each file isa/int8_*.cpp compiles them for one way of
// adding four products of bytes.

#include "cpu/model/kernel_costs.hpp"
#include "cpu/spmm/kernels/int8_slabs.hpp"
#include "cpu/spmm/kernels/int8_vector.hpp"
#include "cpu/spmm/kernels/quantize.hpp"

namespace tilemul::cpu::kernels {

static bool accepts_any_block(const SpmmCase& /*given*/) { return true; }

template <class I>
static SpmmCost int8_panel_cost(const SpmmCase& given) {
  return int8_strips_cost(given, I::kInstructions);
}

template <class I>
static SpmmCost int8_vector_cost(const SpmmCase& given) {
  return int8_column_cost(given, I::kInstructions);
}

template <class I>
static SpmmCost int8_filled_cost(const SpmmCase& given) {
  return int8_slabs_cost(given, I::kInstructions);
}

template <class I>
static constexpr Arithmetic slab_arithmetic(Isa isa, double (*spin)(Index)) {
  return {isa,     DType::int8, DType::float32,     kTermsInUnit,       isa == Isa::amx,
          nullptr, spin,        quantize_tokens<I>, sum_slab_weights<I>};
}

template <class I>
static constexpr KernelTable int8_kernels(Isa isa, const char* panel_name, const char* vector_name,
                                          const char* slabs_name) {
  using enum Packing;
  KernelTable table;
  // clang-format off
  table.spmm.add({isa, DType::int8, DType::float32, kTermsInUnit, false, nullptr, spin_int8<I>,
                  quantize_tokens<I>, sum_weights<I>}, {
      {vector_name, DType::int8, contiguous, 0,           accepts_int8_vector, int8_vector_cost<I>, multiply_int8_vector<I>},
      {panel_name,  DType::int8, contiguous, I::kVectors, accepts_any_block,   int8_panel_cost<I>,  multiply_int8<I>},
  });
  table.spmm.add(slab_arithmetic<I>(isa, spin_int8<I>), {
      {slabs_name,  DType::int8, slabs,      0,           accepts_slabs,       int8_filled_cost<I>, multiply_slabs<I>},
  });
  // clang-format on
  return table;
}

}  // namespace tilemul::cpu::kernels
