#pragma once

// In the optional CMake target tilemul::mpi.

#include <mpi.h>

#include <memory>

#include "tilemul/distributed.hpp"

namespace tilemul {

/// Collective. It works on a duplicate, so its messages never meet the caller's, and it may outlive
/// `communicator`. MPI must be running, at MPI_THREAD_FUNNELED or above if products use threads;
/// tilemul neither starts nor ends it. Dropping the last owner is collective too.
std::shared_ptr<Exchange> mpi_exchange(MPI_Comm communicator);

}  // namespace tilemul
