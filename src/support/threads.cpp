#include "support/threads.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <vector>

#include "support/crowding.hpp"
#include "support/system_load.hpp"
#include "support/worker_pool.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace tilemul {
namespace {

#ifdef _OPENMP

int wanted_threads() {
  return omp_get_active_level() < omp_get_max_active_levels() ? omp_get_max_threads() : 1;
}

#else

// The same variable limits threads with and without OpenMP.
int wanted_threads() {
  static const int threads = [] {
    const char* asked = std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
    const int number = asked == nullptr ? 0 : std::atoi(asked);
    return number > 0 ? number : allowed_processors();
  }();
  return threads;
}

#endif

// Runs before a fork, which does not copy threads. The child would wait for the workers for ever.
void end_workers() {
  WorkerPool::here().stop();
#ifdef _OPENMP
  omp_pause_resource_all(omp_pause_soft);
#endif
}

// Registered at load time, because another library may have started OpenMP's workers.
const int kForkHandler = pthread_atfork(end_workers, nullptr, nullptr);

}  // namespace

int available_threads() {
  // Threads beyond a quota would be stopped for most of each period.
  static const std::optional<int> quota = cpu_quota();
  const int wanted = WorkerPool::is_running() ? 1 : wanted_threads();
  return std::min(wanted, quota.value_or(wanted));
}

void run_on_threads(int count, const std::function<void(int)>& body, const Lead& lead) {
#ifdef _OPENMP
#pragma omp parallel num_threads(count) default(none) firstprivate(count) shared(body, lead)
  {
    const int first = omp_get_thread_num();
    const auto share = [&] {
      for (int worker = first; worker < count; worker += omp_get_num_threads()) body(worker);
    };
    first == 0 && lead ? lead(std::cref(share)) : share();
  }
#else
  WorkerPool::here().run(count, body, lead);
#endif
}

Crowding& Crowding::here() {
  thread_local Crowding crowding(is_overloaded);
  return crowding;
}

void run_and_rethrow(int count, const std::function<void(int)>& body) {
  if (count == 1) {
    body(0);
    return;
  }
  std::vector<std::exception_ptr> errors(count);
  run_on_threads(count, [&](int number) {
    try {
      body(number);
    } catch (...) {
      errors[number] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

int threads_for(Index steps) {
  constexpr Index kStepsPerThread = 1 << 14;
  constexpr Index kShortSteps = 1 << 20;
  const auto threads = std::clamp<Index>(steps / kStepsPerThread, 1, available_threads());
  const bool is_crowded =
      threads > 1 && steps < kShortSteps && !Crowding::here().allows_team(Crowding::Clock::now());
  return is_crowded ? 1 : static_cast<int>(threads);
}

}  // namespace tilemul
