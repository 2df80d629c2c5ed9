#pragma once

#include <vector>

#include "tilemul/problem.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// The *bands* of S·D, heaviest first: sets of block rows that should share a thread block. Empty
/// if the rows are faster alone.
std::vector<std::vector<Index>> choose_bands(const Problem& problem, const Target& target,
                                             const PlanOptions& options);

}  // namespace tilemul
