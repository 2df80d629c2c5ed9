#pragma once

#include "tilemul/types.hpp"

namespace tilemul::cuda {

/// The number of a thread block, or how many there are. Those that differ in x start together.
struct Place {
  Index x = 1;
  Index y = 1;
  Index z = 1;
};

/// A function of its arguments and of the place of the launch's first thread block.
struct AnyKernel {
  const void* function;
  int threads;
  int shared_bytes;
};

template <class Args>
struct Kernel : AnyKernel {};

}  // namespace tilemul::cuda
