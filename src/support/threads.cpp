#include "support/threads.hpp"

#include <algorithm>
#include <exception>
#include <vector>

#include "support/crowding.hpp"
#include "support/system_load.hpp"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#endif

namespace tilemul {

#ifdef _OPENMP

namespace {

// A child would wait for ever for libgomp's workers, which fork does not copy. Registered at load
// time, because another library may have started the workers that we would use.
const int kForkHandler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

}  // namespace

int available_threads() {
  // OpenMP counts processors. Beyond a quota, its threads would be stopped for most of each period.
  static const std::optional<int> quota = cpu_quota();
  if (omp_get_active_level() >= omp_get_max_active_levels()) return 1;
  return std::min(omp_get_max_threads(), quota.value_or(omp_get_max_threads()));
}

void run_on_threads(int count, const std::function<void(int)>& body, const Lead& lead) {
#pragma omp parallel num_threads(count) default(none) firstprivate(count) shared(body, lead)
  {
    const int first = omp_get_thread_num();
    const auto share = [&] {
      for (int worker = first; worker < count; worker += omp_get_num_threads()) body(worker);
    };
    first == 0 && lead ? lead(std::cref(share)) : share();
  }
}

#else

int available_threads() { return 1; }

void run_on_threads(int count, const std::function<void(int)>& body, const Lead& lead) {
  const auto share = [&] {
    for (int worker = 0; worker < count; ++worker) body(worker);
  };
  lead ? lead(std::cref(share)) : share();
}

#endif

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
