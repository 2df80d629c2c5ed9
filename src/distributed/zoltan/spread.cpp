// Zoltan on a hypergraph of which each rank has only some vertices.

#include <array>

#include "distributed/zoltan/phg.hpp"
#include "partition/balance.hpp"
#include "support/messages.hpp"
#include "tilemul/zoltan.hpp"

namespace tilemul {
namespace {

// Zoltan can mistake a rank without pins for one that is out of memory. So such a rank gets a
// weightless vertex in a net of its own, with a number that no block row or column has.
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
  const HypergraphShare& own = share.nets.empty() ? padded : share;
  std::vector<int> parts =
      zoltan::run_phg(communicator, options,
                      {own.vertices, own.weights, false, own.vertices, own.starts, own.nets});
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
