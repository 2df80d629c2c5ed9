#pragma once

#include <functional>

#include "tilemul/types.hpp"

namespace tilemul {

/// How many threads a parallel region may use if it starts here. That is OpenMP's number, or
/// without OpenMP, OMP_NUM_THREADS or else the allowed processors. The cgroup's CPU quota limits
/// it, and inside a run of a WorkerPool it is 1.
int available_threads();

/// Wraps the calling thread's share of a parallel region. It must call its argument once.
using Lead = std::function<void(const std::function<void()>&)>;

/// Calls body(0) … body(count − 1) on up to `count` threads: OpenMP's, or without OpenMP the
/// WorkerPool's. Neither `body` nor `lead` may throw.
void run_on_threads(int count, const std::function<void(int)>& body, const Lead& lead = {});

/// Like run_on_threads, but the body may throw. Once all calls have ended, it rethrows the
/// exception of the call with the lowest number.
void run_and_rethrow(int count, const std::function<void(int)>& body);

/// How many threads are worth waking for so many elementary steps.
int threads_for(Index steps);

}  // namespace tilemul
