#pragma once

#include <cstddef>
#include <limits>
#include <memory>

#include "tilemul/plan.hpp"

namespace tilemul {

/// A cache of the most recently used plans, keyed on problem, target and options. It is safe to
/// share among threads.
class PlanCache {
 public:
  /// What the cache holds, and how often get() has found a plan or has had to make one.
  struct Statistics {
    std::size_t plans = 0;
    std::size_t bytes = 0;
    std::size_t hits = 0;
    std::size_t misses = 0;
  };

  /// Keeps at most `capacity` plans. It also drops the least recently used plans while they all
  /// take more than `max_bytes`, but never the four most recent for that reason.
  explicit PlanCache(std::size_t capacity,
                     std::size_t max_bytes = std::numeric_limits<std::size_t>::max());
  PlanCache(const PlanCache&) = delete;
  PlanCache& operator=(const PlanCache&) = delete;
  ~PlanCache();

  /// The cache that matmul and sampled_matmul use. It holds up to 1,024 plans or 512 MiB.
  ///
  /// It drops a plan when the last handle to the plan's pattern is destroyed. Up to 8 MiB of such
  /// plans stay, in case an equal pattern is made again.
  static PlanCache& shared();

  /// Returns the cached plan, or else makes one and keeps it.
  Plan get(const Problem& problem, const Target& target = Target::cpu(),
           const PlanOptions& options = {});
  /// Drops all plans, and resets the statistics.
  void clear();

  /// The most plans that the cache keeps.
  [[nodiscard]] std::size_t capacity() const;
  /// A snapshot of the counts.
  [[nodiscard]] Statistics statistics() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilemul
