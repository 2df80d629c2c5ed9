#pragma once

#include <random>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

/// `count` different numbers below `limit`, ascending, and the same on every platform.
std::vector<Index> draw_distinct(Index count, Index limit, std::mt19937_64& engine);

}  // namespace tilemul
