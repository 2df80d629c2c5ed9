// A hypergraph of which each rank has only some vertices.

#include <algorithm>
#include <array>
#include <numeric>

#include "distributed/zoltan/phg.hpp"
#include "partition/balance.hpp"
#include "support/messages.hpp"
#include "tilemul/zoltan.hpp"

namespace tilemul {
namespace {

const HypergraphShare& share_in(void* data, int* status) {
  *status = ZOLTAN_OK;
  return **static_cast<const HypergraphShare**>(data);
}

int count_vertices(void* data, int* status) {
  return static_cast<int>(share_in(data, status).vertices.size());
}

void list_vertices(void* data, int /*id_words*/, int /*local_id_words*/, ZOLTAN_ID_PTR ids,
                   ZOLTAN_ID_PTR local_ids, int /*dimensions*/, float* weights, int* status) {
  const HypergraphShare& share = share_in(data, status);
  std::iota(local_ids, local_ids + share.vertices.size(), 0);
  std::ranges::copy(share.vertices, ids);
  std::ranges::copy(share.weights, weights);
}

void count_pins(void* data, int* vertices, int* pins, int* format, int* status) {
  *vertices = count_vertices(data, status);
  *pins = static_cast<int>(share_in(data, status).nets.size());
  *format = ZOLTAN_COMPRESSED_VERTEX;
}

void list_pins(void* data, int /*id_words*/, int vertices, int /*count*/, int /*format*/,
               ZOLTAN_ID_PTR ids, int* offsets, ZOLTAN_ID_PTR nets, int* status) {
  const HypergraphShare& share = share_in(data, status);
  std::ranges::copy(share.vertices, ids);
  std::copy_n(share.starts.begin(), vertices, offsets);
  std::ranges::copy(share.nets, nets);
}

// Zoltan can take a rank without pins for one without memory. This gives it a weightless vertex in
// a net of its own, with numbers that no block row or column has.
HypergraphShare with_a_pin(HypergraphShare share, MPI_Comm communicator) {
  int rank = 0;
  MPI_Comm_rank(communicator, &rank);
  const auto number = static_cast<std::int32_t>(kMaxBlocksPerSide + rank);
  share.vertices.push_back(number);
  share.weights.push_back(0);
  share.nets.push_back(number);
  share.starts.push_back(1);
  return share;
}

void check(MPI_Comm communicator, const PartitionOptions& options) {
  zoltan::check_communicator(communicator);
  check_options(options);
  int ranks = 0;
  MPI_Comm_size(communicator, &ranks);
  if (ranks != options.parts) {
    fail<ArgumentError>("Zoltan's communicator has ", ranks, " ranks, but the matrix ",
                        options.parts);
  }
}

std::vector<int> repartition(MPI_Comm communicator, const HypergraphShare& share,
                             const PartitionOptions& options) {
  const int ranks = options.parts;
  std::array<Index, 3> totals{std::ssize(share.vertices), sum_of(share.weights),
                              std::ssize(share.nets) > kMaxSide ? 1 : 0};
  if (MPI_Allreduce(MPI_IN_PLACE, totals.data(), totals.size(), MPI_INT64_T, MPI_SUM,
                    communicator) != MPI_SUCCESS) {
    fail<Error>("MPI_Allreduce failed on the size of the hypergraph");
  }
  const auto [vertices, weight, too_large] = totals;
  if (too_large > 0) fail<ShapeError>("Zoltan takes at most ", kMaxSide, " pins on a rank");

  // With nothing to choose, Zoltan would print warnings.
  if (ranks == 1 || vertices <= ranks || weight == 0) {
    std::vector<int> parts;
    parts.reserve(share.vertices.size());
    for (const Index vertex : share.vertices) parts.push_back(vertex * ranks / vertices);
    return parts;
  }
  const HypergraphShare padded =
      share.nets.empty() ? with_a_pin(share, communicator) : HypergraphShare{};
  const HypergraphShare* data = share.nets.empty() ? &padded : &share;
  std::vector<int> parts = zoltan::run_phg(
      communicator, options, static_cast<int>(data->vertices.size()), [&](Zoltan_Struct* zoltan) {
        void* const pointer = static_cast<void*>(&data);
        Zoltan_Set_Num_Obj_Fn(zoltan, count_vertices, pointer);
        Zoltan_Set_Obj_List_Fn(zoltan, list_vertices, pointer);
        Zoltan_Set_HG_Size_CS_Fn(zoltan, count_pins, pointer);
        Zoltan_Set_HG_CS_Fn(zoltan, list_pins, pointer);
      });
  parts.resize(share.vertices.size());
  return parts;
}

}  // namespace

Repartitioner zoltan_repartitioner(MPI_Comm communicator, double tolerance, std::uint64_t seed) {
  return [=](const HypergraphShare& share, Exchange& exchange) {
    const PartitionOptions options{exchange.ranks(), tolerance, seed};
    agree(exchange, concat("Zoltan with tolerance ", tolerance),
          [&] { check(communicator, options); });
    return repartition(communicator, share, options);
  };
}

}  // namespace tilemul
