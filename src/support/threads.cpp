#include "support/threads.hpp"

#include <algorithm>
#include <exception>
#include <vector>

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
  return omp_get_active_level() >= omp_get_max_active_levels() ? 1 : omp_get_max_threads();
}

void run_on_threads(int count, const std::function<void(int)>& body) {
#pragma omp parallel num_threads(count) default(none) shared(count, body)
  for (int worker = omp_get_thread_num(); worker < count; worker += omp_get_num_threads()) {
    body(worker);
  }
}

#else

int available_threads() { return 1; }

void run_on_threads(int count, const std::function<void(int)>& body) {
  for (int worker = 0; worker < count; ++worker) body(worker);
}

#endif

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
  return static_cast<int>(std::clamp<Index>(steps / kStepsPerThread, 1, available_threads()));
}

}  // namespace tilemul
