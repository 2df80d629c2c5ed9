#pragma once

#include <functional>

#include "tilemul/types.hpp"

namespace tilemul {

/// What OpenMP would give a parallel region that started here.
int available_threads();

/// Calls body(0) … body(count − 1) on up to `count` threads. The body must not throw.
void run_on_threads(int count, const std::function<void(int)>& body);

/// The same for a body that may throw. The exception of the lowest number comes out afterwards.
void run_and_rethrow(int count, const std::function<void(int)>& body);

/// How many threads are worth waking for so many elementary steps.
int threads_for(Index steps);

}  // namespace tilemul
