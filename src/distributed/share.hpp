#pragma once

// A rank's block rows with the whole matrix's column numbers, and how they get to that rank.

#include "distributed/route.hpp"
#include "tilemul/distributed.hpp"

namespace tilemul::distributed {

struct Share {
  /// The whole matrix's shape.
  Shape shape;
  /// Block rows in ascending order, so that a ragged one is last.
  Selection rows;
  Pattern pattern;

  static Share empty(Shape shape, Shape block);
  static Share whole(const Pattern& pattern);

  [[nodiscard]] bool is_square() const { return shape.rows == shape.cols; }
  /// How many block rows and columns stay together as one *unit*. In a square matrix both cover the
  /// same elements, so that results and operands are distributed alike.
  [[nodiscard]] Shape unit() const;
  /// For a square matrix: the block columns that match the rows. Throws if a unit is split.
  [[nodiscard]] Selection matching_columns() const;
};

/// The rank for each block row of a whole matrix.
std::vector<int> partition_whole(const Share& share, int ranks, const ScatterOptions& options);
/// The new rank for each block row of this rank's share.
std::vector<int> repartition(Collective& collective, const Share& share,
                             const Repartitioner& repartitioner);

/// Sends each block row to its rank. Returns the route from the old blocks to the new.
Route migrate(Collective& collective, Share& share, std::span<const int> destinations);

/// Builds the share from each rank's own rows. Throws unless they make up a whole matrix.
Share share_of_local(Collective& collective, const Pattern& local,
                     const std::optional<std::vector<Index>>& block_rows);

/// Throws unless `numbers` ascend and lie in [0, count).
Selection checked_selection(std::span<const Index> numbers, Index count, std::string_view argument);

}  // namespace tilemul::distributed
