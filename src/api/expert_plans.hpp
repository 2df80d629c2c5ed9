#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "backend/executor.hpp"

namespace tilemul {

/// The CPU's plans for the sparse experts on one pattern, which owns them. An expert has one for
/// each of four classes of sizes at most, made on first use, so no plan depends on a call's groups.
class ExpertPlans {
 public:
  static const ExpertPlans& of(const Pattern& pattern);

  /// `problem` is that of all experts, at the size of this one's product. The schedule, and so the
  /// result, is the same for any number of threads.
  [[nodiscard]] const Executor& get(const Problem& problem, Index expert,
                                    const Target& target) const;

 private:
  struct Entry {
    Entry(const Problem& given, Target machine);

    Problem problem;
    Target target;
    Planned planned;
    std::unique_ptr<Executor> executor;
  };
  /// The group, the size, the product, and the threads and their instruction set.
  using Key = std::tuple<Index, Index, Op, DType, bool, int, Isa>;

  mutable std::map<Key, std::unique_ptr<const Entry>> entries_;
};

}  // namespace tilemul
