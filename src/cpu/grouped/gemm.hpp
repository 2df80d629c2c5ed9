#pragma once

#include <span>

#include "matrix/matrix_ref.hpp"
#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul::cpu {

/// out = tokens·weights + bias, with any strides. `out` has `extent`, and the sum `depth` terms.
struct Gemm {
  ConstMatrixRef tokens;
  ConstMatrixRef weights;
  MatrixRef out;
  Shape extent;
  Index depth;
  /// Has the output's shape. Its data is null if there is no bias.
  ConstMatrixRef bias{};
};

/// Runs dense products of any sizes together, on operands of `dtype`. One thread makes each sum.
void multiply_all(std::span<const Gemm> products, DType dtype, const Target& target,
                  const Context& context);

}  // namespace tilemul::cpu
