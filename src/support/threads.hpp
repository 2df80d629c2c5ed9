#pragma once

#include <functional>

namespace tilemul {

/// What OpenMP would give a parallel region that started here.
int available_threads();

/// Calls body(0) … body(count − 1) on up to `count` threads. The body must not throw.
void run_on_threads(int count, const std::function<void(int)>& body);

}  // namespace tilemul
