#pragma once

// What a partition method is given, and what it returns.

#include <optional>
#include <span>

#include "plan/homes.hpp"
#include "schedule/runs.hpp"
#include "support/buckets.hpp"
#include "support/numbers.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// The rows or the columns that some blocks lie in, numbered afresh in their old order.
struct Lines {
  explicit Lines(std::vector<std::int32_t> old_of_block);

  [[nodiscard]] Index count() const { return std::ssize(old_numbers); }
  [[nodiscard]] std::vector<Index> lengths() const;

  std::vector<std::int32_t> of_block;
  std::vector<std::int32_t> old_numbers;
  Buckets blocks;
};

/// The work of one pass: at least one block, numbered from 0 in row-major order, times a stretch of
/// the free dimension.
struct Slice {
  [[nodiscard]] Index num_blocks() const { return std::ssize(rows.of_block); }
  [[nodiscard]] const Lines& lines(Part part) const { return part == kRow ? rows : cols; }
  /// Of the stretch, cut into this many pieces.
  [[nodiscard]] std::vector<Index> widths(Index count) const;
  /// "rows" or "columns", as the pattern has them.
  [[nodiscard]] std::string name_of(Part part) const;

  const Space& space;
  const Target& target;
  const PlanOptions& options;
  Lines rows;
  Lines cols;
  /// At least 1.
  Index width;
  /// All passes have as many pieces: the first has the choice, and sets `pieces` for the others.
  Index most_pieces;
  std::optional<Index> pieces;
  /// Asks a method that searches for its least memory, not its least time.
  bool frugal;
};

/// Tasks on a slice, in its own numbers. Their passes and sinks are not the method's concern.
struct Cutting {
  Index pieces = 1;
  std::vector<Index> order{};
  /// None is empty, and in S·D each has one piece.
  std::vector<Task> tasks{};
  Homing homing = Homing::lightest;
  /// For a Part that is an input: nothing, or the home of each of its blocks, piece after piece.
  std::array<std::vector<int>, 3> homes{};
  Details details{};

  /// Gives even parts of a run of the order to a run of tiles. `line_of` says for each block where
  /// it lies; a line that tiles share becomes a task of its own, so that the rest needs no
  /// partials.
  void share_out(Range run, Index piece, Range tiles, std::span<const std::int32_t> line_of = {});
};

/// A vertex for each of `vertices`, weighted by its blocks, and a net for each of `nets`.
Hypergraph line_graph(const Lines& vertices, const Lines& nets);

/// The imbalance that methods allow their partitioner.
inline constexpr double kMethodTolerance = 0.03;

}  // namespace tilemul
