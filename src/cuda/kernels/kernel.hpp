#pragma once

#include "tilemul/types.hpp"

namespace tilemul::cuda {

/// The index of a thread block, or the size of a grid. Neighbours along x start together.
struct Place {
  Index x = 1;
  Index y = 1;
  Index z = 1;
};

/// `function` takes the kernel's arguments, and the Place of the launch's first thread block.
struct AnyKernel {
  const void* function;
  int threads;
  int shared_bytes;
};

template <class Args>
struct Kernel : AnyKernel {};

}  // namespace tilemul::cuda
