#pragma once

// The plain definition of attention and its gradients, a query at a time, in double precision.

#include "support/reference.hpp"

namespace tilemul::test {

struct ExpectedAttention {
  Expected out;
  Expected lse;
  Expected dq;
  Expected dk;
  Expected dv;
  /// As a dense matrix, [..., (H,) rows, cols]; or that of a mask.
  Expected dbias;
};

/// Tolerances are those of results in the sum's type, and of gradients in the inputs' type.
/// `options` has a number for each sequence in each list, and causality only at its offsets.
/// `in_halves` allows for rounding the result, the weights and their gradients to the inputs' type.
ExpectedAttention reference_attention(const AttentionInputs& inputs,
                                      const AttentionOptions& options, const ConstView& dout,
                                      const ConstView& dlse, bool in_halves = false);

}  // namespace tilemul::test
