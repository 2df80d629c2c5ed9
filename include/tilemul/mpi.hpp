#pragma once

// In the optional CMake target tilemul::mpi.

#include <mpi.h>

#include <memory>

#include "tilemul/distributed.hpp"

namespace tilemul {

/// Collective: makes an Exchange over MPI. The exchange uses a duplicate of `communicator`, so its
/// messages never mix with the caller's, and it may outlive the original. Destroying the exchange
/// is collective too.
///
/// The caller starts and ends MPI. If products use threads, MPI must run at MPI_THREAD_FUNNELED or
/// above.
std::shared_ptr<Exchange> mpi_exchange(MPI_Comm communicator);

}  // namespace tilemul
