#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "backend/executor.hpp"

namespace tilemul {

/// The CPU's plans for the sparse experts on one pattern. The pattern owns them. Each expert has a
/// plan for each of up to four size classes, made on first use, so no plan depends on how a call
/// groups its rows.
class ExpertPlans {
 public:
  static const ExpertPlans& of(const Pattern& pattern);

  /// `problem` has the pattern of all the experts, and the size of this expert's product. The
  /// schedule, and so the result, is the same for any number of threads.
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
  /// The group, the size class, the problem's op, dtype and transpose, and the target's threads and
  /// instruction set.
  using Key = std::tuple<Index, Index, Op, DType, bool, int, Isa>;

  mutable std::map<Key, std::unique_ptr<const Entry>> entries_;
};

}  // namespace tilemul
