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
  /// Of the output's shape, or without data.
  ConstMatrixRef bias{};
};

/// Runs dense products of any sizes together, on factors of `dtype`. Threads never share a sum.
void multiply_all(std::span<const Gemm> products, DType dtype, const Target& target,
                  const Context& context);

}  // namespace tilemul::cpu
