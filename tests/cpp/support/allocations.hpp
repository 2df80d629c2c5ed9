#pragma once

// What operator new does in a program that is linked with allocations.cpp.

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace tilemul::test {

/// How many were ever made, the bytes not yet freed, and the size above which one fails.
inline std::atomic<long> allocations{0};
inline std::atomic<long> live_bytes{0};
inline std::atomic<std::size_t> largest_allocation{SIZE_MAX};

struct ThreadAllocations {
  /// All that was ever asked for.
  long bytes = 0;
  /// Counts down, and the allocation that takes it to 0 fails.
  long until_failure = 0;
};
inline thread_local ThreadAllocations thread_allocations;

}  // namespace tilemul::test
