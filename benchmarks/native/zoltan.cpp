// Zoltan as a peer of the partitioners that Python has. It is a library of its own, since it brings
// MPI with it.

#include <algorithm>
#include <tilemul/tilemul.hpp>
#include <tilemul/zoltan.hpp>

extern "C" {

void start_mpi() { MPI_Init(nullptr, nullptr); }
void stop_mpi() { MPI_Finalize(); }

void partition_rows_with_zoltan(std::int32_t rows, std::int32_t cols, const std::int64_t* indptr,
                                const std::int32_t* indices, int parts, double tolerance, int seed,
                                int* part_of) {
  using namespace tilemul;
  const Pattern pattern = Pattern::from_bsr(
      {indptr, indptr + rows + 1}, {indices, indices + indptr[rows]}, {1, 1}, {rows, cols});
  std::ranges::copy(partition_rows(pattern, {parts, tolerance, static_cast<std::uint64_t>(seed)},
                                   zoltan_partitioner(MPI_COMM_SELF)),
                    part_of);
}
}
