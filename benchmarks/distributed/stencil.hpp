#pragma once

// A 3-D stencil with 3×3 blocks. Values are a function of their place, and not symmetric.

#include <tilemul/tilemul.hpp>
#include <vector>

namespace stencil {

using tilemul::Index;

inline double noise(Index a, Index b) {
  const auto bits = static_cast<std::uint64_t>(a * 1000003 + b) * 0x9e3779b97f4a7c15;
  return static_cast<double>(bits >> 40) * 0x1p-23 - 1;
}

struct Grid {
  /// `layers` × `side` × `side` nodes.
  Index layers;
  Index side;
  /// 7 or 27.
  int points;

  [[nodiscard]] Index nodes() const { return layers * side * side; }

  [[nodiscard]] std::vector<std::int32_t> neighbours(Index node) const {
    std::vector<std::int32_t> found;
    for (Index step = 0; step < 27; ++step) {
      const Index z = node / side / side + step / 9 - 1;
      const Index y = node / side % side + step / 3 % 3 - 1;
      const Index x = node % side + step % 3 - 1;
      const int axes =
          (step / 9 != 1 ? 1 : 0) + (step / 3 % 3 != 1 ? 1 : 0) + (step % 3 != 1 ? 1 : 0);
      if (std::min({z, y, x}) >= 0 && z < layers && std::max(y, x) < side &&
          (points == 27 || axes <= 1)) {
        found.push_back(static_cast<std::int32_t>((z * side + y) * side + x));
      }
    }
    return found;
  }

  /// An element of the product with the operand noise(column, row).
  [[nodiscard]] double expected(Index row, Index column) const {
    double sum = 0;
    for (const Index node : neighbours(row / 3)) {
      for (Index k = 3 * node; k < 3 * node + 3; ++k) sum += noise(row, k) * noise(column, k);
    }
    return sum;
  }

  [[nodiscard]] tilemul::BlockMatrix slab(int rank, int ranks) const {
    const tilemul::Range own = nodes_of(rank, ranks);
    std::vector<Index> indptr{0};
    std::vector<std::int32_t> indices;
    for (Index node = own.begin; node < own.end; ++node) {
      for (const std::int32_t other : neighbours(node)) indices.push_back(other);
      indptr.push_back(std::ssize(indices));
    }
    const auto values =
        tilemul::Array::uninitialized(tilemul::DType::float64, {std::ssize(indices), 3, 3});
    auto* value = values.data<double>();
    for (Index row = 0; row < own.size(); ++row) {
      for (Index at = 9 * indptr[row]; at < 9 * indptr[row + 1]; ++at) {
        value[at] = noise(3 * (own.begin + row) + at / 3 % 3, 3 * indices[at / 9] + at % 3);
      }
    }
    return {tilemul::Pattern::from_bsr(std::move(indptr), std::move(indices), {3, 3},
                                       {3 * own.size(), 3 * nodes()}),
            values};
  }

  [[nodiscard]] tilemul::Range nodes_of(int rank, int ranks) const {
    return {nodes() * rank / ranks, nodes() * (rank + 1) / ranks};
  }
};

}  // namespace stencil
