#pragma once

// The interface of the kernels for dense experts, which model/gemm_table.hpp lists. Such a kernel
// reads a strided matrix in place, and prefetches the next piece of it while it multiplies.

#include "cpu/kernel.hpp"

namespace tilemul::cpu {

/// Up to this many tokens, memory bandwidth is the only limit, so kernels widen 16-bit weights as
/// they load them.
inline constexpr int kFewGemmTokens = 4;

struct GemmCase {
  Index tokens;
  /// Whether the weights are contiguous along the summed side, as in [N, K]. If so they are the
  /// left operand, and otherwise the right one.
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
  /// Strips that are each GemmKernel::strip_vectors wide and lie `strip_stride` apart. `rhs_stride`
  /// leads from one step of the sum to the next. Kernels read whole vectors. For dot products, a
  /// strip is one contiguous column.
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
  /// The type of the weights that the kernel reads. Tokens have the type Arithmetic::operand.
  DType weights;
  /// The width of a strip; 0 for dot products, whose lanes run along the depth.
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
