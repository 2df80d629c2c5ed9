#pragma once

#include "cpu/attention/kernels/dense.hpp"
#include "cpu/attention/kernels/softmax.hpp"
#include "cpu/simd/complex.hpp"
#include "cpu/simd/complex_primitives.hpp"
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
            clear_absent<typename V::Scalar, fill_absent<V>>,
            hide_columns<V>,
            may_be_non_finite<V>,
            make_softmax_kernels<V>()};
  };
  const auto of_complex = []<class V>(V) {
    using T = Complex<typename V::Scalar>;
    Primitives own{};
    own.vector_bytes = sizeof(typename V::Vec);
    own.vector_registers = V::kRegisters;
    own.copy = copy_complex<F32, F64>;
    own.gather = gather_complex<T>;
    own.apply_epilogue = apply_complex_epilogue<V>;
    own.multiply_blocks = multiply_blocks<ComplexOf<V>>;
    own.fill_absent = fill_absent_complex<T>;
    own.absent_are_zero = absent_complex_are_zero<T>;
    own.clear_absent = clear_absent<T, fill_absent_complex<T>>;
    own.may_be_non_finite = complex_may_be_non_finite<V>;
    return own;
  };
  return {of(F32{}), of(F64{}), of_complex(F32{}), of_complex(F64{})};
}

}  // namespace tilemul::cpu::kernels
