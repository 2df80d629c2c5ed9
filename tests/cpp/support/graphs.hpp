#pragma once

#include <algorithm>
#include <numeric>

#include "support/tensor.hpp"

namespace tilemul::test {

/// The five-point stencil on a square, with its vertices shuffled. A cut into four squares has a
/// communication volume of 4 × side.
inline Hypergraph shuffled_mesh(int side) {
  std::vector<std::int32_t> names(static_cast<std::size_t>(side) * side);
  std::iota(names.begin(), names.end(), 0);
  Random random(0);
  std::shuffle(names.begin(), names.end(), random);
  Hypergraph graph{std::vector<Index>(names.size(), 1), std::vector<Index>(names.size(), 1)};
  for (int at = 0; at < side * side; ++at) {
    for (const auto& [down, right] : {std::pair(0, 0), {0, 1}, {1, 0}, {0, -1}, {-1, 0}}) {
      const int row = at / side + down;
      const int col = at % side + right;
      if (std::min(row, col) >= 0 && std::max(row, col) < side)
        graph.pins.push_back(names[row * side + col]);
    }
    graph.net_starts.push_back(std::ssize(graph.pins));
  }
  return graph;
}

inline Index heaviest_part(const Hypergraph& graph, const std::vector<int>& part_of) {
  std::vector<Index> loads(kMaxTiles);
  for (std::size_t i = 0; i < part_of.size(); ++i) loads[part_of[i]] += graph.vertex_weights[i];
  return *std::max_element(loads.begin(), loads.end());
}

}  // namespace tilemul::test
