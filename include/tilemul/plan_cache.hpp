#pragma once

#include <cstddef>
#include <limits>
#include <memory>

#include "tilemul/plan.hpp"

namespace tilemul {

/// The most recently used plans, keyed on problem, target and options. Safe to share among threads.
class PlanCache {
 public:
  struct Statistics {
    std::size_t plans = 0;
    std::size_t bytes = 0;
    std::size_t hits = 0;
    std::size_t misses = 0;
  };

  /// Keeps at most `capacity` plans. Beyond `max_bytes` it drops all but the four newest.
  explicit PlanCache(std::size_t capacity,
                     std::size_t max_bytes = std::numeric_limits<std::size_t>::max());
  PlanCache(const PlanCache&) = delete;
  PlanCache& operator=(const PlanCache&) = delete;
  ~PlanCache();

  /// The cache behind matmul and sampled_matmul: 1,024 plans or 512 MiB. A plan goes with the last
  /// handle to its pattern, but for 8 MiB of them, which serve patterns that are made again.
  static PlanCache& shared();

  Plan get(const Problem& problem, const Target& target = Target::cpu(),
           const PlanOptions& options = {});
  void clear();

  [[nodiscard]] std::size_t capacity() const;
  [[nodiscard]] Statistics statistics() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilemul
