#pragma once

#include <span>

#include "schedule/space.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// Of a valid schedule and its homes. What only the planner knows is left empty.
Report account_for(const Space& space, const Target& target, const Schedule& schedule,
                   std::span<const int> homes);

}  // namespace tilemul
