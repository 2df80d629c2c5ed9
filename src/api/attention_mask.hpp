#pragma once

#include "backend/attention.hpp"
#include "tilemul/attention.hpp"

namespace tilemul {

/// Checks a dense mask, and adds it to the call. The keys that it hides are removed from the call's
/// pattern, and its additive terms become the bias. Terms that are all 0 or −∞ make no bias, unless
/// their gradient is wanted.
void apply_mask(AttentionCall& call, const std::variant<Flags, ConstView>& mask, bool for_gradient,
                const Target& target, const Context& context);

}  // namespace tilemul
