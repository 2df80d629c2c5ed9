#pragma once

#include "cpu/attention/kernels/dense.hpp"
#include "cpu/attention/kernels/softmax.hpp"
#include "cpu/simd/copy.hpp"
#include "cpu/simd/epilogue.hpp"
#include "cpu/simd/norm.hpp"
#include "cpu/simd/select.hpp"
#include "cpu/spgemm/kernels/blocks.hpp"

namespace tilemul::cpu::kernels {

template <class F32, class F64>
static constexpr PrimitivesByType make_primitives() {
  const auto of = []<class V>(V) -> Primitives {
    return {sizeof(typename V::Vec),
            V::kRegisters,
            copy<F32, F64>,
            gather<F32, F64>,
            stream<V>,
            apply_epilogue<V>,
            apply_epilogue_transposed<V>,
            normalize_row<V>,
            multiply_dense<V>,
            multiply_blocks<V>,
            fill_absent<V>,
            absent_are_zero<V>,
            clear_absent<V>,
            hide_columns<V>,
            may_be_non_finite<V>,
            make_softmax_kernels<V>()};
  };
  return {of(F32{}), of(F64{})};
}

}  // namespace tilemul::cpu::kernels
