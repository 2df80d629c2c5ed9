#pragma once

// An imitation of CUDA's runtime. Devices 0 and 1 have four multiprocessors, and device 2 is too
// old. Their memory is the heap. Work on a stream of its making waits for a synchronisation, and
// any other stream runs at once.

#include <cstddef>

#include "cuda/kernels/kernel.hpp"

namespace tilemul::emulator {

struct Function {
  std::size_t args_bytes;
  int most_threads;
  void (*run)(const void* args, cuda::Place place);
  mutable int most_shared_bytes = 48 << 10;
};

struct Counts {
  /// Calls that can fail.
  Index calls;
  Index allocations;
  Index frees;
  Index synchronisations;
  Index launches;
  /// What kernels have copied from global to shared memory.
  Index copied_bytes;
  /// Of the last launch.
  Index device;
  const void* stream;
};

/// With C linkage, for the Python tests.
extern "C" [[gnu::visibility("default")]] Counts tilemul_emulator_counts();

/// The call that makes Counts::calls this number fails.
void fail_call(Index number);

}  // namespace tilemul::emulator
