// A hypergraph that every rank has whole.

#include <algorithm>
#include <numeric>

#include "distributed/zoltan/phg.hpp"
#include "support/messages.hpp"
#include "tilemul/zoltan.hpp"

namespace tilemul {
namespace {

// What one rank tells Zoltan: an even run of the vertices, and one of the nets.
struct Share {
  const Hypergraph& graph;
  int first_vertex;
  int vertices;
  int first_net;
  int nets;

  static const Share& of(void* data, int* status) {
    *status = ZOLTAN_OK;
    return *static_cast<const Share*>(data);
  }
};

int count_vertices(void* data, int* status) { return Share::of(data, status).vertices; }

void list_vertices(void* data, int /*id_words*/, int /*local_id_words*/, ZOLTAN_ID_PTR ids,
                   ZOLTAN_ID_PTR local_ids, int /*dimensions*/, float* weights, int* status) {
  const Share& share = Share::of(data, status);
  std::iota(local_ids, local_ids + share.vertices, 0);
  std::iota(ids, ids + share.vertices, share.first_vertex);
  std::copy_n(share.graph.vertex_weights.begin() + share.first_vertex, share.vertices, weights);
}

void count_pins(void* data, int* nets, int* pins, int* format, int* status) {
  const Share& share = Share::of(data, status);
  const Index* starts = share.graph.net_starts.data() + share.first_net;
  *nets = share.nets;
  *pins = static_cast<int>(starts[share.nets] - starts[0]);
  *format = ZOLTAN_COMPRESSED_EDGE;
}

void list_pins(void* data, int /*id_words*/, int nets, int count, int /*format*/, ZOLTAN_ID_PTR ids,
               int* offsets, ZOLTAN_ID_PTR pins, int* status) {
  const Share& share = Share::of(data, status);
  const Index* starts = share.graph.net_starts.data() + share.first_net;
  std::iota(ids, ids + nets, share.first_net);
  for (int net = 0; net < nets; ++net) offsets[net] = static_cast<int>(starts[net] - starts[0]);
  std::copy_n(share.graph.pins.begin() + starts[0], count, pins);
}

void count_nets(void* data, int* nets, int* status) { *nets = Share::of(data, status).nets; }

void list_nets(void* data, int /*id_words*/, int /*local_id_words*/, int nets, int /*dimensions*/,
               ZOLTAN_ID_PTR ids, ZOLTAN_ID_PTR local_ids, float* weights, int* status) {
  const Share& share = Share::of(data, status);
  std::iota(local_ids, local_ids + nets, 0);
  std::iota(ids, ids + nets, share.first_net);
  std::copy_n(share.graph.net_weights.begin() + share.first_net, nets, weights);
}

void describe(Zoltan_Struct* zoltan, Share& share) {
  Zoltan_Set_Num_Obj_Fn(zoltan, count_vertices, &share);
  Zoltan_Set_Obj_List_Fn(zoltan, list_vertices, &share);
  Zoltan_Set_HG_Size_CS_Fn(zoltan, count_pins, &share);
  Zoltan_Set_HG_CS_Fn(zoltan, list_pins, &share);
  Zoltan_Set_Param(zoltan, "EDGE_WEIGHT_DIM", "1");
  Zoltan_Set_HG_Size_Edge_Wts_Fn(zoltan, count_nets, &share);
  Zoltan_Set_HG_Edge_Wts_Fn(zoltan, list_nets, &share);
}

Share share_of(const Hypergraph& graph, MPI_Comm communicator) {
  int rank = 0;
  int ranks = 1;
  MPI_Comm_rank(communicator, &rank);
  MPI_Comm_size(communicator, &ranks);
  const auto first = [&](Index count, int of) { return static_cast<int>(count * of / ranks); };
  const auto own = [&](Index count) { return first(count, rank + 1) - first(count, rank); };
  return {graph, first(graph.num_vertices(), rank), own(graph.num_vertices()),
          first(graph.num_nets(), rank), own(graph.num_nets())};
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

  Share share = share_of(graph, communicator);
  const std::vector<int> own = zoltan::run_phg(communicator, options, share.vertices,
                                               [&](Zoltan_Struct* z) { describe(z, share); });
  std::vector<int> part_of(graph.num_vertices());
  std::ranges::copy(own, part_of.begin() + share.first_vertex);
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
