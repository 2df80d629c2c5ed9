#pragma once

#include <mpi.h>
#include <zoltan.h>

#include "tilemul/partition.hpp"

namespace tilemul::zoltan {

void check_communicator(MPI_Comm communicator);

/// Collective: the part of each of this rank's vertices, by local number. `describe` sets the
/// functions through which Zoltan reads the hypergraph.
std::vector<int> run_phg(MPI_Comm communicator, const PartitionOptions& options, int vertices,
                         const std::function<void(Zoltan_Struct*)>& describe);

}  // namespace tilemul::zoltan
