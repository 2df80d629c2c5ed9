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

/// The rows or the columns that some blocks lie in, renumbered from 0 in their old order.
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
  /// The widths of the pieces, if the stretch is cut into `count` of them.
  [[nodiscard]] std::vector<Index> widths(Index count) const;
  /// "rows" or "columns", in terms of the caller's pattern rather than the canonical form.
  [[nodiscard]] std::string name_of(Part part) const;

  const Space& space;
  const Target& target;
  const PlanOptions& options;
  Lines rows;
  Lines cols;
  /// The stretch's width, at least 1.
  Index width;
  /// All passes have equally many pieces. The first chooses, and sets `pieces` for the rest.
  Index most_pieces;
  std::optional<Index> pieces;
  /// Tells a searching method to minimise memory instead of time.
  bool frugal;
};

/// A method's tasks, in the slice's numbering. The method does not set their passes and sinks.
struct Cutting {
  Index pieces = 1;
  std::vector<Index> order{};
  /// No task is empty, and in S·D each has one piece.
  std::vector<Task> tasks{};
  Homing homing = Homing::lightest;
  /// For each input Part: empty, or the home of each of its blocks, piece after piece.
  std::array<std::vector<int>, 3> homes{};
  Details details{};

  /// Shares a run of `order` evenly among `tiles`. `line_of` gives each block's line. The blocks of
  /// a line that tiles share become separate tasks, so that the whole lines need no partials.
  void share_out(Range run, Index piece, Range tiles, std::span<const std::int32_t> line_of = {});
};

/// A vertex for each of `vertices`, weighted by its blocks, and a net for each of `nets`.
Hypergraph line_graph(const Lines& vertices, const Lines& nets);

/// The imbalance that methods allow their partitioner.
inline constexpr double kMethodTolerance = 0.03;

}  // namespace tilemul
