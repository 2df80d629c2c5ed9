#pragma once

#include "schedule/space.hpp"

namespace tilemul {

inline constexpr int kNoHome = -1;

/// Which of its readers holds an input. An output goes to the tile that makes most of its partials.
enum class Homing : std::uint8_t {
  /// The one that holds least.
  lightest,
  /// The tile that would receive most adopts one of its inputs, again and again.
  neediest,
  /// The one that would receive most; and an output goes wherever its reduction finds most room.
  burdened,
};

/// Completes `homes`, which is empty or has kNoHome for each datum that is free to go anywhere.
/// An output that the schedule already writes or reduces stays there. Data that no task uses goes
/// to the lightest tiles.
std::vector<int> place_homes(const Space& space, const Schedule& schedule,
                             Homing homing = Homing::lightest, std::vector<int> homes = {});

}  // namespace tilemul
