// tilemul beside PETSc, on one rank and on all, taking turns. Each rank has one thread.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <tilemul/mpi.hpp>

#include "contender.hpp"
#include "stencil.hpp"

namespace stencil {
namespace {

constexpr Index kSide = 70;

// The products that one set of ranks runs. tilemul's comes first.
struct Team {
  std::vector<Contender> contenders;
  std::vector<std::vector<double>> seconds{};
};

int rank_in(MPI_Comm communicator) {
  int rank = 0;
  MPI_Comm_rank(communicator, &rank);
  return rank;
}

int size_of(MPI_Comm communicator) {
  int ranks = 0;
  MPI_Comm_size(communicator, &ranks);
  return ranks;
}

// The operands are ordinary vectors, since PETSc's are in ordinary memory too.
Contender ours(MPI_Comm communicator, const tilemul::BlockMatrix& slab, Index first, Index size) {
  const auto matrix = tilemul::DistributedMatrix::from_local(
      slab, tilemul::mpi_exchange(communicator), {.threads = 1});
  const Index rows = slab.shape().rows;
  const auto x = std::make_shared<std::vector<double>>(rows * size);
  const auto y = std::make_shared<std::vector<double>>(rows * size);
  for (Index at = 0; at < rows * size; ++at) (*x)[at] = noise(at % size, first + at / size);
  return {"tilemul",
          [=] {
            matrix.matmul({x->data(), {rows, size}}, {y->data(), {rows, size}});
          },
          [=](Index row, Index column) { return (*y)[row * size + column]; }};
}

Team checked_team(MPI_Comm communicator, const Grid& grid, Index size) {
  const tilemul::BlockMatrix slab = grid.slab(rank_in(communicator), size_of(communicator));
  const Index first = 3 * grid.nodes_of(rank_in(communicator), size_of(communicator)).begin;
  Team team{petsc_contenders(communicator, slab, first, size)};
  team.contenders.insert(team.contenders.begin(), ours(communicator, slab, first, size));
  team.seconds.resize(team.contenders.size());
  for (const Contender& contender : team.contenders) {
    contender.run();
    for (Index row = 0; row < slab.shape().rows; row += 7) {
      const double error =
          contender.result(row, row % size) - grid.expected(first + row, row % size);
      if (!(std::abs(error) < 1e-12)) throw tilemul::Error(contender.name + " is wrong");
    }
  }
  return team;
}

void take_turn(Team& team, std::size_t contender, MPI_Comm communicator, int repeats) {
  if (!team.contenders.empty()) {
    MPI_Barrier(communicator);
    const double start = MPI_Wtime();
    for (int repeat = 0; repeat < repeats; ++repeat) team.contenders[contender].run();
    MPI_Barrier(communicator);
    team.seconds[contender].push_back((MPI_Wtime() - start) / repeats);
  }
  // The ranks spin while they wait, since a virtual machine's host may wake a sleeping core on top
  // of a busy one.
  MPI_Barrier(MPI_COMM_WORLD);
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double median_ratio(std::vector<double> over, const std::vector<double>& under) {
  for (std::size_t turn = 0; turn < over.size(); ++turn) over[turn] /= under[turn];
  return median(over);
}

void print(const Grid& grid, Index size, int ranks, const Team& team, const Team& alone) {
  std::printf("| %d | %ld | %d | %.1f |", grid.points, size, ranks, 1e3 * median(team.seconds[0]));
  std::size_t best = 1;
  for (std::size_t i = 1; i < team.seconds.size(); ++i) {
    std::printf("%s %s %.1f", i > 1 ? "," : "", team.contenders[i].name.c_str(),
                1e3 * median(team.seconds[i]));
    if (median(team.seconds[i]) < median(team.seconds[best])) best = i;
  }
  std::printf(" | %.2f | %.2f |\n", median_ratio(team.seconds[best], team.seconds[0]),
              median_ratio(alone.seconds[0], team.seconds[0]));
  std::fflush(stdout);
}

void compare(const Grid& grid, Index size) {
  const bool is_first = rank_in(MPI_COMM_WORLD) == 0;
  Team alone = is_first ? checked_team(MPI_COMM_SELF, grid, size) : Team{};
  Team all = checked_team(MPI_COMM_WORLD, grid, size);
  for (int turn = 0; turn < (size == 1 ? 61 : 15); ++turn) {
    for (std::size_t contender = 0; contender < all.contenders.size(); ++contender) {
      take_turn(alone, contender, MPI_COMM_SELF, size == 1 ? 2 : 1);
      take_turn(all, contender, MPI_COMM_WORLD, size == 1 ? 2 : 1);
    }
  }
  if (!is_first) return;
  print(grid, size, 1, alone, alone);
  print(grid, size, size_of(MPI_COMM_WORLD), all, alone);
}

}  // namespace
}  // namespace stencil

int main() try {
  const std::string version = stencil::start_petsc();
  if (stencil::rank_in(MPI_COMM_WORLD) == 0) {
    std::printf(
        "| points | size | ranks | tilemul, ms | PETSc %s, ms | speed over PETSc's best | over one "
        "rank |\n"
        "| ---: | ---: | ---: | ---: | --- | ---: | ---: |\n",
        version.c_str());
  }
  for (const int points : {7, 27}) {
    for (const int size : {1, 32}) stencil::compare({stencil::kSide, stencil::kSide, points}, size);
  }
  stencil::end_petsc();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  MPI_Abort(MPI_COMM_WORLD, 1);
}
