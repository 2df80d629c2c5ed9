// The peak memory of a rank whose share stays the same while the matrix grows with the ranks.

#include <sys/resource.h>

#include <cstdio>
#include <tilemul/mpi.hpp>

#include "stencil.hpp"

namespace {

double peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

void measure() {
  const auto engine = tilemul::mpi_exchange(MPI_COMM_WORLD);
  const double before = peak_mebibytes();
  const stencil::Grid grid{35 * engine->ranks(), 70, 7};
  const tilemul::BlockMatrix slab = grid.slab(engine->rank(), engine->ranks());
  const double given = peak_mebibytes();
  const auto matrix = tilemul::DistributedMatrix::from_local(slab, engine, {.threads = 1});
  std::vector<double> x(slab.shape().rows, 1);
  std::vector<double> y(x.size());
  matrix.matmul({x.data(), {std::ssize(x)}}, {y.data(), {std::ssize(y)}});
  double added = peak_mebibytes() - given;
  MPI_Allreduce(MPI_IN_PLACE, &added, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  if (engine->rank() != 0) return;
  std::printf(
      "%d ranks, %ld rows: a rank's own slab takes %.0f MiB, and the set-up and a product "
      "at most %.0f MiB more\n",
      engine->ranks(), matrix.shape().rows, given - before, added);
}

}  // namespace

int main() try {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  measure();
  MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  MPI_Abort(MPI_COMM_WORLD, 1);
}
