#pragma once

// One model of time and memory for all methods. In each pass the tiles receive their inputs,
// multiply, receive partials and reduce; each of those steps lasts as long as its slowest tile.

#include <span>

#include "schedule/space.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// What one tile's steps cost, in cycles.
class Rates {
 public:
  Rates(const Space& space, const Target& target);

  /// One task, which stores `stored_bytes` of sums.
  [[nodiscard]] double multiply(Index blocks, Index width, Index stored_bytes) const;
  /// Summing `bytes` of partials.
  [[nodiscard]] double reduce(Index bytes) const;
  /// For each tile of a bus to receive this much in the mean, and for all tiles to meet after it.
  [[nodiscard]] double exchange(double bytes) const;

  /// How many tiles run at once, if they must take turns.
  [[nodiscard]] double tiles_at_once() const { return tiles_at_once_; }
  /// How many of those share the work of one tile of the schedule.
  [[nodiscard]] double spread() const { return spread_; }
  [[nodiscard]] int bus_tiles() const { return bus_tiles_; }
  [[nodiscard]] double seconds(double cycles) const { return cycles / clock_hz_; }

 private:
  void model_gpu(const Space& space, const Target& target);

  double clock_hz_ = 3e9;
  double per_block_ = 0;
  double per_column_ = 0;
  Index width_step_ = 1;
  double local_bytes_ = 32;
  double exchange_bytes_ = 32;
  double meeting_ = 0;
  int bus_tiles_ = 1;
  double spread_ = 1;
  double tiles_at_once_ = kMaxTiles;
};

/// Of a valid schedule and its homes. What only the planner knows is left empty.
Report account_for(const Space& space, const Target& target, const Schedule& schedule,
                   std::span<const int> homes);

}  // namespace tilemul
