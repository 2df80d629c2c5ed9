#pragma once

// A rank's block rows with the whole matrix's column numbers, and how they get to that rank.

#include "distributed/route.hpp"
#include "tilemul/distributed.hpp"

namespace tilemul::distributed {

struct Share {
  /// Of the whole matrix.
  Shape shape;
  /// Ascending, so that a ragged one is last.
  Selection rows;
  Pattern pattern;

  static Share empty(Shape shape, Shape block);
  static Share whole(const Pattern& pattern);

  [[nodiscard]] bool is_square() const { return shape.rows == shape.cols; }
  /// The block rows and columns that stay together, as one *unit*. In a square matrix they cover
  /// the same elements, so that a result is spread as an operand is.
  [[nodiscard]] Shape unit() const;
  /// For a square matrix: the block columns that cover its rows. An error if they split a unit.
  [[nodiscard]] Selection matching_columns() const;
};

/// The rank for each block row of a whole matrix.
std::vector<int> partition_whole(const Share& share, int ranks, const ScatterOptions& options);
/// The same for the rows of each rank's share.
std::vector<int> repartition(Collective& collective, const Share& share,
                             const Repartitioner& repartitioner);

/// Sends each block row to its rank. Returns the route from the old blocks to the new.
Route migrate(Collective& collective, Share& share, std::span<const int> destinations);

/// From what each rank says of its own rows. It is an error unless those make up a whole matrix.
Share share_of_local(Collective& collective, const Pattern& local,
                     const std::optional<std::vector<Index>>& block_rows);

/// An error unless `numbers` ascend, below `count`.
Selection checked_selection(std::span<const Index> numbers, Index count, std::string_view argument);

}  // namespace tilemul::distributed
