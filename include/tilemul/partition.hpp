#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

/// A hypergraph: weighted vertices, and weighted *nets*, which are edges that join any number of
/// vertices.
struct Hypergraph {
  std::vector<Index> vertex_weights{};
  std::vector<Index> net_weights{};
  /// Net n joins the vertices from pins[net_starts[n]] up to, but not including,
  /// pins[net_starts[n + 1]].
  std::vector<Index> net_starts{0};
  std::vector<std::int32_t> pins{};

  [[nodiscard]] Index num_vertices() const { return std::ssize(vertex_weights); }
  [[nodiscard]] Index num_nets() const { return std::ssize(net_weights); }
  /// The vertices that a net joins.
  [[nodiscard]] std::span<const std::int32_t> pins_of(Index net) const {
    return std::span(pins).subspan(net_starts[net], net_starts[net + 1] - net_starts[net]);
  }
};

/// What a partitioner is asked for.
struct PartitionOptions {
  /// The number of parts.
  int parts = 2;
  /// How much heavier than the mean a part may be, as a share of the mean. It is no error if this
  /// cannot be met.
  double tolerance = 0.05;
  std::uint64_t seed = 0;
};

/// An algorithm that assigns each vertex of a hypergraph to a part. It is a cheap handle.
///
/// The library's own partitioners give the same answer for the same seed. They leave no part empty
/// while another holds two vertices.
class Partitioner {
 public:
  /// Returns the part of each vertex, from 0 to `parts` − 1.
  using Function = std::function<std::vector<int>(const Hypergraph&, const PartitionOptions&)>;

  /// The built-in multilevel partitioner, which tries to minimise volume().
  Partitioner() = default;
  /// Wraps the caller's own function. A plan cache treats the partitioner as equal to its copies,
  /// and to any other with the same non-null `identity`. That address must therefore not be reused
  /// while `function` lives.
  Partitioner(std::string name, Function function, const void* identity = nullptr);
  /// One of the library's partitioners. "builtin" and "auto" are the multilevel one. "balanced"
  /// gives each vertex, heaviest first, to the lightest part. "contiguous" cuts the vertices into
  /// consecutive runs. The last two ignore the nets.
  static Partitioner named(std::string_view name);

  /// The name that it was made with. The multilevel one is always "builtin".
  [[nodiscard]] std::string_view name() const;

  /// Returns the part of each vertex. It checks the hypergraph and the options, and also the answer
  /// of a caller's function.
  std::vector<int> operator()(const Hypergraph& graph, const PartitionOptions& options) const;

  friend bool operator==(const Partitioner& a, const Partitioner& b);

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

/// The communication volume of a partition: the sum over all nets of weight × (the number of parts
/// that the net touches − 1).
Index volume(const Hypergraph& graph, std::span<const int> part_of);

/// Improves the balance of `part_of` in place. It fills empty parts, and moves or swaps vertices
/// until no part is too heavy or no move helps.
void rebalance(const Hypergraph& graph, const PartitionOptions& options, std::span<int> part_of);

}  // namespace tilemul
