#pragma once

// Finds which rank holds a block row or column, without any rank listing them all. Each rank is the
// *keeper* of an even range of the numbers, and answers queries about those.

#include "distributed/collective.hpp"
#include "distributed/selection.hpp"

namespace tilemul::distributed {

/// The rank that holds each of `wanted`, which must ascend. Throws unless the ranks' `held` cover
/// each of the `count` numbers exactly once. `what` is the message's noun, such as "block row".
std::vector<int> find_holders(Collective& collective, Index count, const Selection& held,
                              std::span<const std::int32_t> wanted, std::string_view what);

/// Gives each column to one rank that uses it, and returns this rank's. `used` must ascend.
Selection claim_columns(Collective& collective, Index count, std::span<const std::int32_t> used);

/// Picks a column's holder from `users`, which must ascend. An unused column stays with its keeper.
int holder_among(std::span<const int> users, Index column, Index count, int ranks);

}  // namespace tilemul::distributed
