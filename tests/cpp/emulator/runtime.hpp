#pragma once

// An imitation of CUDA's runtime. Devices 0 and 1 have four multiprocessors, and device 2 is too
// old for tilemul. Device memory is the heap. Work on a stream that this runtime created waits for
// a synchronisation, and work on any other stream runs at once.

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
  /// The bytes that kernels have copied from global to shared memory.
  Index copied_bytes;
  /// The device and the stream of the last launch.
  Index device;
  const void* stream;
};

/// It has C linkage so that the Python tests can call it.
extern "C" [[gnu::visibility("default")]] Counts tilemul_emulator_counts();

/// Makes one call fail: the one that raises Counts::calls to `number`.
void fail_call(Index number);

}  // namespace tilemul::emulator
