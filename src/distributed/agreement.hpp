#pragma once

// One small reduction tells all ranks whether any has failed. If one has, they learn which and why.
// A rank calls share_failure() if it has failed, and check_agreement() otherwise.

#include <exception>
#include <limits>

#include "tilemul/exchange.hpp"

namespace tilemul::distributed {

/// A rank's contribution to a maximum when it has no value.
inline constexpr Index kNoValue = std::numeric_limits<Index>::min();

/// Throws if another rank has failed, or if the ranks' actions differ.
void check_agreement(Exchange& exchange, std::string_view action);

/// Throws the error of the lowest rank that failed. An exception from outside the library is
/// rethrown unchanged on its own rank. Messages get a prefix with the rank, unless they start with
/// "rank".
[[noreturn]] void share_failure(Exchange& exchange, const std::exception_ptr& failure);

}  // namespace tilemul::distributed
