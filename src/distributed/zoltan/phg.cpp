#include "distributed/zoltan/phg.hpp"

#include <zoltan.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <numeric>

#include "support/messages.hpp"

namespace tilemul::zoltan {
namespace {

// Zoltan keeps its random numbers, among other things, in global variables.
std::mutex zoltan_mutex;

void check(int status, std::string_view call) {
  if (status != ZOLTAN_OK && status != ZOLTAN_WARN) {
    fail<Error>("Zoltan failed in ", call, " with status ", status);
  }
}

// Vertices and their parts, in Zoltan's memory.
struct List {
  List() = default;
  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List() { Zoltan_LB_Free_Part(&ids, &local_ids, &ranks, &parts); }

  int count = 0;
  ZOLTAN_ID_PTR ids = nullptr;
  ZOLTAN_ID_PTR local_ids = nullptr;
  int* ranks = nullptr;
  int* parts = nullptr;
};

const LocalGraph& graph_in(void* data, int* status) {
  *status = ZOLTAN_OK;
  return *static_cast<const LocalGraph*>(data);
}

int count_vertices(void* data, int* status) {
  return static_cast<int>(graph_in(data, status).vertices.size());
}

void list_vertices(void* data, int /*id_words*/, int /*local_id_words*/, ZOLTAN_ID_PTR ids,
                   ZOLTAN_ID_PTR local_ids, int /*dimensions*/, float* weights, int* status) {
  const LocalGraph& graph = graph_in(data, status);
  std::iota(local_ids, local_ids + graph.vertices.size(), 0);
  std::ranges::copy(graph.vertices, ids);
  std::ranges::copy(graph.vertex_weights, weights);
}

void count_lists(void* data, int* lists, int* status) {
  *lists = static_cast<int>(graph_in(data, status).lists.size());
}

void count_pins(void* data, int* lists, int* pins, int* format, int* status) {
  const LocalGraph& graph = graph_in(data, status);
  count_lists(data, lists, status);
  *pins = static_cast<int>(graph.starts.back() - graph.starts.front());
  *format = graph.by_nets ? ZOLTAN_COMPRESSED_EDGE : ZOLTAN_COMPRESSED_VERTEX;
}

void list_pins(void* data, int /*id_words*/, int lists, int count, int /*format*/,
               ZOLTAN_ID_PTR ids, int* offsets, ZOLTAN_ID_PTR pins, int* status) {
  const LocalGraph& graph = graph_in(data, status);
  std::ranges::copy(graph.lists, ids);
  for (int i = 0; i < lists; ++i) offsets[i] = static_cast<int>(graph.starts[i] - graph.starts[0]);
  std::ranges::copy(graph.pins.subspan(graph.starts[0], count), pins);
}

void list_nets(void* data, int /*id_words*/, int /*local_id_words*/, int nets, int /*dimensions*/,
               ZOLTAN_ID_PTR ids, ZOLTAN_ID_PTR local_ids, float* weights, int* status) {
  const LocalGraph& graph = graph_in(data, status);
  std::iota(local_ids, local_ids + nets, 0);
  std::ranges::copy(graph.lists, ids);
  std::ranges::copy(graph.net_weights, weights);
}

void describe(Zoltan_Struct* zoltan, LocalGraph& graph) {
  Zoltan_Set_Num_Obj_Fn(zoltan, count_vertices, &graph);
  Zoltan_Set_Obj_List_Fn(zoltan, list_vertices, &graph);
  Zoltan_Set_HG_Size_CS_Fn(zoltan, count_pins, &graph);
  Zoltan_Set_HG_CS_Fn(zoltan, list_pins, &graph);
  if (!graph.by_nets) return;
  Zoltan_Set_Param(zoltan, "EDGE_WEIGHT_DIM", "1");
  Zoltan_Set_HG_Size_Edge_Wts_Fn(zoltan, count_lists, &graph);
  Zoltan_Set_HG_Edge_Wts_Fn(zoltan, list_nets, &graph);
}

void configure(Zoltan_Struct* zoltan, const PartitionOptions& options) {
  const auto set = [&](const char* key, const auto& value) {
    check(Zoltan_Set_Param(zoltan, key, concat(value).c_str()), key);
  };
  set("DEBUG_LEVEL", 0);
  set("LB_METHOD", "HYPERGRAPH");
  set("HYPERGRAPH_PACKAGE", "PHG");
  set("LB_APPROACH", "PARTITION");
  set("OBJ_WEIGHT_DIM", 1);
  set("RETURN_LISTS", "PARTS");
  // By default Zoltan drops nets with a quarter of the vertices, and prints if it drops them all.
  set("PHG_EDGE_SIZE_THRESHOLD", 1);
  set("NUM_GLOBAL_PARTS", options.parts);
  set("IMBALANCE_TOL", std::min<double>(1 + options.tolerance, options.parts));
  set("SEED", 1 + options.seed % std::numeric_limits<int>::max());
}

}  // namespace

void check_communicator(MPI_Comm communicator) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0 || ended != 0) {
    fail<Error>("Zoltan needs MPI to be running: plan between MPI_Init and MPI_Finalize");
  }
  if (communicator == MPI_COMM_NULL) fail<ArgumentError>("Zoltan's communicator is MPI_COMM_NULL");
}

std::vector<int> run_phg(MPI_Comm communicator, const PartitionOptions& options, LocalGraph graph) {
  const std::lock_guard lock(zoltan_mutex);
  float version = 0;
  check(Zoltan_Initialize(0, nullptr, &version), "Zoltan_Initialize");
  const auto destroy = [](Zoltan_Struct* zoltan) { Zoltan_Destroy(&zoltan); };
  const std::unique_ptr<Zoltan_Struct, decltype(destroy)> zoltan(Zoltan_Create(communicator));
  if (!zoltan) throw std::bad_alloc();
  configure(zoltan.get(), options);
  describe(zoltan.get(), graph);

  List in;
  List out;
  int changed = 0;
  int id_words = 0;
  int local_id_words = 0;
  check(Zoltan_LB_Partition(zoltan.get(), &changed, &id_words, &local_id_words, &in.count, &in.ids,
                            &in.local_ids, &in.ranks, &in.parts, &out.count, &out.ids,
                            &out.local_ids, &out.ranks, &out.parts),
        "Zoltan_LB_Partition");
  std::vector<int> part_of(graph.vertices.size());
  for (int i = 0; i < out.count; ++i) part_of[out.local_ids[i]] = out.parts[i];
  return part_of;
}

}  // namespace tilemul::zoltan
