#pragma once

// What each *unit* of a product, one stored block in one piece, reads and writes, and how many
// bytes that is.

#include <array>
#include <vector>

#include "schedule/canonical.hpp"
#include "tilemul/report.hpp"
#include "tilemul/schedule.hpp"

namespace tilemul {

/// A unit touches three blocks: its stored block, a dense block at its row, and a dense block at
/// its column. The output is kRow in S·D, and kBlock in a sampled product.
enum Part : std::uint8_t { kBlock, kRow, kCol };

/// A problem's canonical form with its groups laid along the diagonal of one matrix.
struct Space {
  explicit Space(const Problem& problem);

  /// False for a block of a sampled product that lies outside the triangle, and reads nothing.
  [[nodiscard]] bool is_computed(Index block) const {
    return keep == Keep::all || reaches_triangle(keep, form.block, rows[block] % form.grid.rows,
                                                 cols[block] % form.grid.cols);
  }
  /// The bytes of one block of an operand, in a piece of this width. Edge blocks count as whole.
  [[nodiscard]] Index bytes(Part part, Index width) const {
    return unit_bytes[part] * (part == kBlock ? 1 : width);
  }
  [[nodiscard]] Index partial_bytes(Index width) const {
    return unit_partial_bytes * (sampled ? 1 : width);
  }
  /// The bytes of all three operands.
  [[nodiscard]] Index total_bytes() const;
  /// Refuses a pattern with millions of dense blocks that nothing uses, since each would still need
  /// a home.
  void check_homes(Index pieces) const;

  const Problem& problem;
  CanonicalProblem form;
  Keep keep;
  bool sampled;
  /// Which Part each of lhs, rhs and out is.
  std::array<Part, 3> operands;
  /// How many blocks, rows and columns there are.
  std::array<Index, 3> counts;
  std::array<Index, 3> unit_bytes{};
  Index unit_partial_bytes = 0;
  /// The block row and column of each stored block.
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> cols;
};

/// Where each operand's blocks start in Schedule::homes, and where the last ends.
std::array<Index, 4> operand_starts(const Problem& problem, Index pieces);

/// Numbers the blocks of all three operands as Schedule::homes does, for one cutting of the free
/// dimension into pieces. Each such block is a *datum*.
class DataMap {
 public:
  /// Borrows the schedule, of which it reads only the order and the boundaries.
  DataMap(const Space& space, const Schedule& schedule);

  [[nodiscard]] const Space& space() const { return space_; }
  [[nodiscard]] Index count() const { return starts_[3]; }
  [[nodiscard]] Range range(int operand) const { return {starts_[operand], starts_[operand + 1]}; }
  [[nodiscard]] Range outputs() const { return range(2); }
  [[nodiscard]] int operand_of(Index datum) const {
    return static_cast<int>(datum >= starts_[1]) + static_cast<int>(datum >= starts_[2]);
  }
  [[nodiscard]] Index datum(Part part, Index number, Index piece) const {
    return first_[part] + number + (part == kBlock ? 0 : piece * space_.counts[part]);
  }
  [[nodiscard]] Index width(Range pieces) const {
    return schedule_.boundaries[pieces.end] - schedule_.boundaries[pieces.begin];
  }
  [[nodiscard]] Index bytes(Index datum) const;
  /// The bytes of one partial of an output.
  [[nodiscard]] Index partial_bytes(Index datum) const;

  /// The data that a task reads, each listed once. The next call of reads() or writes() overwrites
  /// the list.
  const std::vector<Index>& reads(const Task& task);
  /// The data that a task writes, each listed once and in ascending order.
  const std::vector<Index>& writes(const Task& task);

 private:
  [[nodiscard]] Index width_of(Index datum) const;
  void list(Part part, const Task& task, bool is_output);

  const Space& space_;
  const Schedule& schedule_;
  std::array<Index, 4> starts_;
  std::array<Index, 3> first_{};
  std::vector<Index> listed_;
  std::vector<std::int32_t> touched_;
  std::vector<bool> is_listed_;
};

}  // namespace tilemul
