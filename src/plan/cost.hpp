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

  /// The cost of one task that stores `stored_bytes` of sums.
  [[nodiscard]] double multiply(Index blocks, Index width, Index stored_bytes) const;
  /// The cost of summing `bytes` of partials.
  [[nodiscard]] double reduce(Index bytes) const;
  /// The cost for a bus's tiles to receive `bytes` each on average, and for all to synchronise.
  [[nodiscard]] double exchange(double bytes) const;

  /// How many tiles run at once, if they must take turns.
  [[nodiscard]] double tiles_at_once() const { return tiles_at_once_; }
  /// Over how many running tiles one tile of the schedule is spread.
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

/// Reports on a valid schedule and its homes. Fields that only the planner knows are left empty.
Report account_for(const Space& space, const Target& target, const Schedule& schedule,
                   std::span<const int> homes);

}  // namespace tilemul
