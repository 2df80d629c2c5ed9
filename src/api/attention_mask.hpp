#pragma once

#include "backend/attention.hpp"
#include "tilemul/attention.hpp"

namespace tilemul {

/// Checks a dense mask, and puts it in the terms of the executors: what it hides narrows the call's
/// pattern, and what it adds becomes the bias. Terms that are all 0 or −∞ make no bias, unless
/// their gradient is wanted.
void apply_mask(AttentionCall& call, const std::variant<Flags, ConstView>& mask, bool for_gradient,
                const Target& target, const Context& context);

}  // namespace tilemul
