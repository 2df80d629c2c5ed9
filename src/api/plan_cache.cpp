#include "tilemul/plan_cache.hpp"

#include <pthread.h>

#include <list>
#include <mutex>
#include <unordered_map>

#include "matrix/pattern_watch.hpp"
#include "matrix/support.hpp"
#include "schedule/canonical.hpp"

namespace tilemul {
namespace {

// One lock for all caches. It is locked across a fork, so that no child inherits it locked, and is
// never held while planning.
std::mutex cache_mutex;
const int kForkHandlers = pthread_atfork([] { cache_mutex.lock(); }, [] { cache_mutex.unlock(); },
                                         [] { cache_mutex.unlock(); });

// A product, its transpose and their gradients should not evict each other, however large they are.
constexpr std::size_t kAlwaysKept = 4;
// The most that plans may take whose patterns are gone. They serve a loop that makes the same small
// pattern in each step.
constexpr std::size_t kOrphanBytes = std::size_t{8} << 20;

}  // namespace

struct PlanCache::State {
  struct Entry {
    Plan plan;
    PlanOptions options;
    std::size_t bytes;
    // Set only in the shared cache. The user never asked for that cache, so it drops a plan when
    // the plan's pattern is gone.
    std::optional<PatternWatch> watch;
  };
  using Entries = std::list<Entry>;

  std::optional<Plan> find(const Problem& problem, const Target& target,
                           const PlanOptions& options) {
    for (auto [at, end] = by_pattern.equal_range(problem.pattern.hash()); at != end; ++at) {
      Entry& entry = *at->second;
      if (entry.plan.problem() == problem && entry.plan.target() == target &&
          entry.options == options) {
        newest_first.splice(newest_first.begin(), newest_first, at->second);
        if (entry.watch && entry.watch->is_released()) entry.watch = watch_of(problem.pattern);
        return entry.plan;
      }
    }
    return std::nullopt;
  }

  // Moves what no longer fits to `evicted`, for the caller to free outside the lock.
  void insert(Entries& fresh, Entries& evicted) {
    by_pattern.emplace(fresh.front().plan.problem().pattern.hash(), fresh.begin());
    statistics.bytes += fresh.front().bytes;
    newest_first.splice(newest_first.begin(), fresh);
    while (newest_first.size() > capacity ||
           (statistics.bytes > max_bytes && newest_first.size() > kAlwaysKept)) {
      evict(std::prev(newest_first.end()), evicted);
    }
  }

  void evict(Entries::iterator entry, Entries& evicted) {
    auto at = by_pattern.equal_range(entry->plan.problem().pattern.hash()).first;
    while (at->second != entry) ++at;
    by_pattern.erase(at);
    statistics.bytes -= entry->bytes;
    evicted.splice(evicted.begin(), newest_first, entry);
  }

  static PatternWatch watch_of(const Pattern& pattern) { return {pattern, drop_orphans}; }

  static void drop_orphans() {
    State& state = *shared().state_;
    Entries evicted;
    const std::lock_guard lock(cache_mutex);
    std::size_t kept = 0;
    for (auto next = state.newest_first.begin(); next != state.newest_first.end();) {
      const auto entry = next++;
      if (!entry->watch || !entry->watch->is_released()) continue;
      if (kept + entry->bytes <= kOrphanBytes) {
        kept += entry->bytes;
      } else {
        state.evict(entry, evicted);
      }
    }
  }

  std::size_t capacity;
  std::size_t max_bytes;
  bool follows_patterns = false;
  Entries newest_first{};
  std::unordered_multimap<std::uint64_t, Entries::iterator> by_pattern{};
  Statistics statistics{};
};

PlanCache::PlanCache(std::size_t capacity, std::size_t max_bytes)
    : state_(std::make_unique<State>(State{capacity, max_bytes})) {
  if (capacity == 0) fail<ArgumentError>("the cache's capacity is 0; it must be at least 1");
}

PlanCache::~PlanCache() = default;

PlanCache& PlanCache::shared() {
  // Never destroyed: other threads may still multiply while the process exits.
  static auto* const cache = [] {
    auto* const made = new PlanCache(1024, std::size_t{512} << 20);
    made->state_->follows_patterns = true;
    return made;
  }();
  return *cache;
}

Plan PlanCache::get(const Problem& problem, const Target& target, const PlanOptions& options) {
  const Problem key = resolved(problem);
  {
    const std::lock_guard lock(cache_mutex);
    if (auto plan = state_->find(key, target, options)) {
      ++state_->statistics.hits;
      return *std::move(plan);
    }
    ++state_->statistics.misses;
  }
  Problem planned = key;
  std::optional<PatternWatch> watch;
  if (state_->follows_patterns) {
    watch = State::watch_of(key.pattern);
    planned.pattern = PatternWatch::uncounted(key.pattern);
  }
  Plan plan(planned, target, options);
  State::Entries fresh{{plan, options, plan.memory_bytes(), watch}};
  State::Entries evicted;
  const std::lock_guard lock(cache_mutex);
  if (auto made_meanwhile = state_->find(key, target, options)) return *std::move(made_meanwhile);
  state_->insert(fresh, evicted);
  return plan;
}

void PlanCache::clear() {
  State emptied{state_->capacity, state_->max_bytes};
  const std::lock_guard lock(cache_mutex);
  state_->newest_first.swap(emptied.newest_first);
  state_->by_pattern.swap(emptied.by_pattern);
  state_->statistics = {};
}

std::size_t PlanCache::capacity() const { return state_->capacity; }

PlanCache::Statistics PlanCache::statistics() const {
  const std::lock_guard lock(cache_mutex);
  Statistics now = state_->statistics;
  now.plans = state_->newest_first.size();
  return now;
}

}  // namespace tilemul
