#pragma once

#include <mpi.h>

#include <span>

#include "tilemul/partition.hpp"

namespace tilemul::zoltan {

void check_communicator(MPI_Comm communicator);

/// What one rank tells Zoltan: some vertices, and some lists of pins.
struct LocalGraph {
  std::span<const std::int32_t> vertices;
  std::span<const Index> vertex_weights;
  /// Whether each list holds the vertices of a net, rather than the nets of a vertex.
  bool by_nets;
  std::span<const std::int32_t> lists;
  /// Where each list starts in `pins`, and where the last ends.
  std::span<const Index> starts;
  std::span<const std::int32_t> pins;
  /// Used only if `by_nets`. Otherwise all nets weigh the same.
  std::span<const Index> net_weights{};
};

/// Collective: the part of each of this rank's vertices.
std::vector<int> run_phg(MPI_Comm communicator, const PartitionOptions& options, LocalGraph graph);

}  // namespace tilemul::zoltan
