#pragma once

// A rank's share, split in two. Its *own* blocks multiply the operand rows that this rank holds.
// The *halo*'s blocks multiply *ghosts*, which are rows that other ranks hold. Both use local
// numbers.

#include "distributed/report.hpp"
#include "distributed/share.hpp"

namespace tilemul::distributed {

struct Part {
  /// The whole matrix's shape.
  Shape shape;
  /// This rank's block rows and block columns in the whole matrix.
  Selection rows;
  Selection columns;
  Pattern own;
  /// Has only the rows with a halo block, and a column for each ghost.
  Pattern halo;
  /// The halo's element rows among this rank's rows, and its block columns in the whole matrix.
  Selection boundary;
  Selection ghosts;
  /// The operand rows that this rank sends to others, and the ghost rows that it receives.
  Traffic lent;
  Traffic borrowed;
  /// Moves values from where the caller gave them to the own blocks, followed by the halo's.
  Route values;
  /// Every rank's load.
  std::vector<Load> loads;

  [[nodiscard]] Index num_blocks() const { return own.num_blocks() + halo.num_blocks(); }
  [[nodiscard]] std::vector<std::array<Index, 2>> coordinates() const;
};

/// `values` is the route to the blocks of `share`. Without `columns`, a square matrix's columns
/// follow its rows, and any other's go to ranks that use them.
Part make_part(Collective& collective, const Share& share, Route values,
               std::optional<Selection> columns);

}  // namespace tilemul::distributed
