#pragma once

#include <vector>

#include "tilemul/problem.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// Sets of block rows of S·D that should share a thread block, heaviest first; or nothing, if each
/// is better off alone.
std::vector<std::vector<Index>> choose_bands(const Problem& problem, const Target& target,
                                             const PlanOptions& options);

}  // namespace tilemul
