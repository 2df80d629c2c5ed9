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
  /// Dense, of shape [..., (heads,) rows, cols]. With a mask, it is the gradient of the mask.
  Expected dbias;
};

/// The tolerances suit results in the sum's type, and gradients in the inputs' type. In `options`,
/// q_offset, key_starts and key_lengths must have an entry for each sequence, and any causal mask
/// is taken to be at those offsets. `in_halves` allows for rounding the result, the weights and
/// their gradients to the inputs' type.
ExpectedAttention reference_attention(const AttentionInputs& inputs,
                                      const AttentionOptions& options, const ConstView& dout,
                                      const ConstView& dlse, bool in_halves = false);

}  // namespace tilemul::test
