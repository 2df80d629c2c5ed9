// Zoltan on a hypergraph that every rank holds in full.

#include <algorithm>
#include <numeric>

#include "distributed/zoltan/phg.hpp"
#include "support/messages.hpp"
#include "support/numbers.hpp"
#include "tilemul/zoltan.hpp"

namespace tilemul {
namespace {

// This rank's even run of the numbers below `count`.
Range own_run(Index count, MPI_Comm communicator) {
  int rank = 0;
  int ranks = 1;
  MPI_Comm_rank(communicator, &rank);
  MPI_Comm_size(communicator, &ranks);
  return even_part({0, count}, rank, ranks);
}

std::vector<std::int32_t> numbers_in(Range run) {
  std::vector<std::int32_t> numbers(run.size());
  std::iota(numbers.begin(), numbers.end(), run.begin);
  return numbers;
}

std::vector<int> partition(MPI_Comm communicator, const Hypergraph& graph,
                           const PartitionOptions& options) {
  zoltan::check_communicator(communicator);
  if (std::ssize(graph.pins) > kMaxSide) {
    fail<ShapeError>("the hypergraph has ", graph.pins.size(), " pins; Zoltan takes ", kMaxSide);
  }
  // With nothing to choose, Zoltan would print warnings.
  if (options.parts == 1 || graph.num_vertices() <= options.parts || graph.pins.empty()) {
    return Partitioner::named("balanced")(graph, options);
  }

  const Range vertices = own_run(graph.num_vertices(), communicator);
  const Range nets = own_run(graph.num_nets(), communicator);
  const std::vector<int> own = zoltan::run_phg(
      communicator, options,
      {.vertices = numbers_in(vertices),
       .vertex_weights = std::span(graph.vertex_weights).subspan(vertices.begin, vertices.size()),
       .by_nets = true,
       .lists = numbers_in(nets),
       .starts = std::span(graph.net_starts).subspan(nets.begin, nets.size() + 1),
       .pins = graph.pins,
       .net_weights = std::span(graph.net_weights).subspan(nets.begin, nets.size())});
  std::vector<int> part_of(graph.num_vertices());
  std::ranges::copy(own, part_of.begin() + vertices.begin);
  if (MPI_Allreduce(MPI_IN_PLACE, part_of.data(), static_cast<int>(part_of.size()), MPI_INT,
                    MPI_MAX, communicator) != MPI_SUCCESS) {
    fail<Error>("MPI_Allreduce failed on Zoltan's answer");
  }
  rebalance(graph, options, part_of);
  return part_of;
}

}  // namespace

Partitioner zoltan_partitioner(MPI_Comm communicator) {
  return {"zoltan", [communicator](const Hypergraph& graph, const PartitionOptions& options) {
            return partition(communicator, graph, options);
          }};
}

}  // namespace tilemul
