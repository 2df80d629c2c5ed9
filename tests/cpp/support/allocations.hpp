#pragma once

// Counters and limits for operator new, in a program that is linked with allocations.cpp.

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace tilemul::test {

/// The number of allocations so far, the bytes not yet freed, and the size above which one fails.
inline std::atomic<long> allocations{0};
inline std::atomic<long> live_bytes{0};
inline std::atomic<std::size_t> largest_allocation{SIZE_MAX};

struct ThreadAllocations {
  /// The total of all requests, whether freed or not.
  long bytes = 0;
  /// Counts down, and the allocation that takes it to 0 fails.
  long until_failure = 0;
};
inline thread_local ThreadAllocations thread_allocations;

}  // namespace tilemul::test
