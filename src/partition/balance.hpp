#pragma once

// Sharing out weights, with no regard to nets.

#include <span>
#include <vector>

#include "tilemul/partition.hpp"

namespace tilemul {

void check_options(const PartitionOptions& options);

Index sum_of(std::span<const Index> weights);

/// The most that a part may weigh.
Index weight_limit(Index total, const PartitionOptions& options);

std::vector<Index> part_weights(std::span<const Index> weights, std::span<const int> part_of,
                                Index parts);

/// Gives each item, heaviest first, to the lightest part.
std::vector<int> deal_heaviest_first(std::span<const Index> weights, int parts);

/// The boundaries of `parts` runs, chosen to minimise the heaviest run. A run is empty only if
/// there are fewer items than parts.
std::vector<Index> cut_into_runs(std::span<const Index> weights, Index parts);

/// Shares out `seats` to minimise the largest weight per seat. Each positive weight gets at least
/// one seat, so there must be enough of them.
std::vector<Index> apportion(std::span<const Index> weights, Index seats);

/// rebalance() without its checks.
void even_out(std::span<const Index> weights, const PartitionOptions& options,
              std::span<int> part_of);

}  // namespace tilemul
