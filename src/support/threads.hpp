#pragma once

#include <functional>

#include "tilemul/types.hpp"

namespace tilemul {

/// What OpenMP would give a parallel region that started here, within the cgroup's CPU quota.
int available_threads();

/// Does the calling thread's share of a parallel region, by calling its argument once.
using Lead = std::function<void(const std::function<void()>&)>;

/// Calls body(0) … body(count − 1) on up to `count` threads. Neither function may throw.
void run_on_threads(int count, const std::function<void(int)>& body, const Lead& lead = {});

/// The same for a body that may throw. The exception of the lowest number comes out afterwards.
void run_and_rethrow(int count, const std::function<void(int)>& body);

/// How many threads are worth waking for so many elementary steps.
int threads_for(Index steps);

}  // namespace tilemul
