#pragma once

// The built-in partitioner: recursive bisection. Each bisection is made on a coarsened graph, and
// refined on the way back to the full one.

#include <array>
#include <random>

#include "tilemul/partition.hpp"

namespace tilemul::multilevel {

/// Only its raw bits are used: the standard's distributions differ between libraries.
using Random = std::mt19937_64;

/// A hypergraph that also lists each vertex's nets. Its nets are distinct, and each has at least
/// two pins, which are sorted.
struct Graph : Hypergraph {
  std::vector<Index> vertex_starts;
  std::vector<std::int32_t> nets;

  [[nodiscard]] std::span<const std::int32_t> nets_of(Index vertex) const {
    return std::span(nets).subspan(vertex_starts[vertex],
                                   vertex_starts[vertex + 1] - vertex_starts[vertex]);
  }
};

/// Maps each vertex to one of `count` new vertices. A negative image drops the vertex.
struct Mapping {
  std::vector<std::int32_t> image;
  std::int32_t count = 0;
};

Graph mapped(const Hypergraph& graph, const Mapping& mapping);

/// Joins vertices that share many small nets, into clusters of at most `most_weight`.
Mapping cluster(const Graph& graph, Index most_weight, Random& random);

using Sides = std::vector<std::uint8_t>;
using Limits = std::array<Index, 2>;

/// Compared in this order; lower is better.
struct Quality {
  Index excess;
  Index cut;
  Index lean;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the 0 of a generated comparison for a pointer.
  friend auto operator<=>(const Quality&, const Quality&) = default;
};

/// Improves a bisection, from any start, by the moves of Fiduccia and Mattheyses.
Quality refine(const Graph& graph, const Limits& limits, Random& random, Sides& sides);

std::vector<int> partition(const Hypergraph& graph, const PartitionOptions& options);

}  // namespace tilemul::multilevel
