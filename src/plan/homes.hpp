#pragma once

#include "schedule/space.hpp"

namespace tilemul {

inline constexpr int kNoHome = -1;

/// Which of an input's readers becomes its *home*, the tile that holds it. An output's home is the
/// tile that makes most of its partials.
enum class Homing : std::uint8_t {
  /// The reader that holds the fewest bytes.
  lightest,
  /// The tile that would receive the most bytes adopts one of its inputs, and this repeats.
  neediest,
  /// The reader that would receive the most. An output goes where its reduction has the most room.
  burdened,
};

/// Completes `homes`, which is empty or has kNoHome for each datum that may go anywhere. An output
/// stays on the tile that already writes or reduces it. Unused data goes to the lightest tiles.
std::vector<int> place_homes(const Space& space, const Schedule& schedule,
                             Homing homing = Homing::lightest, std::vector<int> homes = {});

}  // namespace tilemul
