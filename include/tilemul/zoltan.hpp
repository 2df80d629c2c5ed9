#pragma once

// In the optional CMake target tilemul::zoltan.

#include <mpi.h>

#include "tilemul/distributed.hpp"

namespace tilemul {

/// Zoltan's parallel hypergraph partitioner, PHG. Whenever it is called, MPI must be running and
/// `communicator` must be valid.
///
/// Each call is collective: all ranks pass the same hypergraph, and get the same partition. To plan
/// on one rank alone, use MPI_COMM_SELF. Calls from several threads take turns.
Partitioner zoltan_partitioner(MPI_Comm communicator);

/// Zoltan for DistributedMatrix::from_local, where no rank holds the whole hypergraph or partition.
/// `communicator` must have the same ranks as the matrix's exchange.
Repartitioner zoltan_repartitioner(MPI_Comm communicator, double tolerance = 0.05,
                                   std::uint64_t seed = 0);

}  // namespace tilemul
