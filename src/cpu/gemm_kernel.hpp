#pragma once

// What a kernel of dense experts is: a row of model/gemm_table.hpp. Unlike a sparse kernel, it
// reads a plain strided matrix where that lies, and has the next piece fetched while it multiplies.

#include "cpu/kernel.hpp"

namespace tilemul::cpu {

/// Up to so many tokens, memory is the only limit, and halves are widened as they are loaded.
inline constexpr int kFewGemmTokens = 4;

struct GemmCase {
  Index tokens;
  /// Whether the weights' contiguous side is the summed one, as in [N, K]. They are then the left
  /// operand, and otherwise the right one.
  bool along_depth;
  int lanes;
};

/// sums = or += lhs·rhs. Strides are in bytes, and the depth in units.
struct GemmArgs {
  /// Each row is contiguous.
  const std::byte* lhs;
  Index lhs_stride;
  Index rows;
  Index depth;
  /// Strips of GemmKernel::strip_vectors side by side, with `rhs_stride` from one step of the sum
  /// to the next. Whole vectors are read. For dot products, a strip is one contiguous column.
  const std::byte* rhs;
  Index rhs_stride;
  Index strip_stride;
  Index cols;
  std::byte* sums;
  Index sums_stride;
  bool accumulate;
  PrefetchHint upcoming;
};

struct GemmKernel {
  const char* name;
  /// The type of the weights that it reads. Tokens have that of Arithmetic::operand.
  DType weights;
  /// 0 for dot products, whose lanes run along the depth.
  int strip_vectors;
  /// The rows and the depth must be multiples of this.
  int granule;
  bool (*accepts)(const GemmCase& given);
  /// The cycles for one weight, if it is in cache.
  double (*cost)(const GemmCase& given);
  void (*run)(const GemmArgs& args);
  Arithmetic arithmetic{};
};

using GemmTable = KernelRows<GemmKernel>;

}  // namespace tilemul::cpu
