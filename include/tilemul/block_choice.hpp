#pragma once

#include <optional>
#include <vector>

#include "tilemul/entries.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// How a matrix is going to be used.
struct Workload {
  DType dtype = DType::float64;
  /// The free dimension. Without one, both a vector and 128 columns count: equally in float64 and
  /// the complex types, which solvers use, and mostly the columns in the types of networks.
  std::optional<Index> size{};
  Target target = Target::cpu();
};

struct BlockCandidate {
  Shape block;
  Index num_blocks = 0;
  /// The share of the stored elements that are entries of the source.
  double fill = 1;
  /// An estimate of the product's time, in units that only compare candidates.
  double estimated_time = 0;
};

/// Square blocks of 1, 2, 3, 4, 6, 8, 16, 32 and 64, as far as the limits allow them. Where the
/// sides are far longer than the list of entries, only those that take little memory.
std::vector<BlockCandidate> block_candidates(const Entries& entries, const Workload& workload = {});

/// The candidate with the lowest predicted time. Of a million entries or more it may look at a
/// sample only, and so break a near tie differently.
Shape choose_block(const Entries& entries, const Workload& workload = {});

}  // namespace tilemul
