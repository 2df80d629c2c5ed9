#include "api/expert_plans.hpp"

#include <pthread.h>

#include <mutex>

#include "cpu/backend.hpp"
#include "matrix/derived.hpp"
#include "matrix/pattern_builder.hpp"
#include "plan/planner.hpp"
#include "schedule/canonical.hpp"

namespace tilemul {
namespace {

// Locked across a fork, so that no child inherits it locked. It is never held while planning.
std::mutex plans_mutex;
const int kForkHandlers = pthread_atfork([] { plans_mutex.lock(); }, [] { plans_mutex.unlock(); },
                                         [] { plans_mutex.unlock(); });

// Up to this size, kernels take a column at a time, and threads can share only whole tasks.
constexpr Index kFewTokens = 4;
constexpr int kTilesForFew = 8;

// The size classes are coarse, since each plan takes about as much memory as int8 values in 4×4
// blocks do.
Index planned_size(Op op, Index size) {
  constexpr Index kSome = 32;
  constexpr Index kMany = 256;
  if (size > kSome) return kMany;
  if (size > kFewTokens || op == Op::sampled) return kSome;
  return size == 1 ? 1 : kFewTokens;
}

// Copies even a pattern without groups: a pattern owns its plans, so they must hold no handle to
// it.
Pattern pattern_of_group(const Pattern& pattern, Index group) {
  const Masks masks = Masks::of(pattern);
  const auto indptr = pattern.indptr().subspan(group * pattern.grid().rows);
  PatternBuilder builder(pattern.shape(), pattern.block());
  for (Index row = 0; row < pattern.grid().rows; ++row) {
    for (Index block = indptr[row]; block < indptr[row + 1]; ++block)
      builder.add(pattern.indices()[block], masks[block]);
    builder.end_row();
  }
  return builder.finish();
}

}  // namespace

ExpertPlans::Entry::Entry(const Problem& given, Target machine)
    : problem(resolved(given)), target(std::move(machine)) {
  // The schedule ignores the number of threads. They share a task by its panels and bands, which
  // changes no sum.
  Target fixed = target;
  fixed.tiles = problem.size <= kFewTokens ? kTilesForFew : 1;
  planned = make_schedule(problem, fixed, {.tasks_per_tile = 1});
  validate(planned.schedule, problem);
  executor = cpu::backend().make_executor(problem, target, planned);
}

const ExpertPlans& ExpertPlans::of(const Pattern& pattern) {
  return Derived::of(pattern).get<ExpertPlans>(Derived::kExpertPlans);
}

const Executor& ExpertPlans::get(const Problem& problem, Index expert, const Target& target) const {
  const Index group = problem.pattern.groups() ? expert : 0;
  const Index size = planned_size(problem.op, problem.size);
  const Key key{group,        size,      problem.op, problem.dtype, problem.transpose,
                target.tiles, target.isa};
  {
    const std::lock_guard lock(plans_mutex);
    if (const auto found = entries_.find(key); found != entries_.end())
      return *found->second->executor;
  }
  Problem own = problem;
  own.pattern = pattern_of_group(problem.pattern, group);
  own.size = size;
  auto made = std::make_unique<const Entry>(own, target);
  const std::lock_guard lock(plans_mutex);
  return *entries_.try_emplace(key, std::move(made)).first->second->executor;
}

}  // namespace tilemul
