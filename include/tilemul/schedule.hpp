#pragma once

#include <cstdint>
#include <vector>

#include "tilemul/problem.hpp"

namespace tilemul {

/// What a task or a reduction does with its sums: it writes them to the output, adds them to the
/// output, or keeps them as *partials* for a reduction to add up. Each output block is written
/// exactly once, and may be added to once in each later pass.
enum class Sink : std::uint8_t { write, add, partial };

/// The work that one tile does on a range of Schedule::order and a range of pieces.
///
/// An *output* is a block row of S·D or a block column of D·S, numbered group after group, or a
/// stored block of a sampled product. A task whose sink is `partial` makes one partial for each
/// output that it touches. Partials are numbered task after task, and within a task by ascending
/// output.
struct Task {
  Range blocks;
  Range pieces;
  int tile = 0;
  int pass = 0;
  Sink sink = Sink::write;

  friend bool operator==(const Task&, const Task&) = default;
};

/// Adds up partials that were made in its own pass, in the order listed. A reduction without
/// sources gives zeros.
struct Reduction {
  /// Exactly one output. A reduction without sources may have any number.
  Range outputs;
  /// Always [0, 1) in a sampled product, whose outputs are not cut into pieces.
  Range pieces;
  /// The range of Schedule::sources that lists the partials to add.
  Range sources{};
  int tile = 0;
  int pass = 0;
  Sink sink = Sink::write;

  friend bool operator==(const Reduction&, const Reduction&) = default;
};

/// Which tile computes which part of a product. A *tile* is a thread, a GPU's thread block, or a
/// processor of a modelled chip. The free dimension is cut into *pieces*, and the work is done in
/// one or more *passes*. In each pass all tasks run, and then all reductions.
struct Schedule {
  int tiles = 1;
  int passes = 1;
  /// At other sizes than the planned one, boundaries are rounded to multiples of this.
  Index grain = 16;
  /// A permutation of the stored blocks.
  std::vector<Index> order{};
  /// The boundaries of the pieces of the free dimension, from 0 to the planned size.
  std::vector<Index> boundaries{};
  std::vector<Task> tasks{};
  std::vector<Reduction> reductions{};
  /// The partials that the reductions add, each given by its number.
  std::vector<Index> sources{};
  /// The *home* of each block, which is the tile that holds it. This is either empty, or lists the
  /// blocks of the left operand, then the right one, then the output. A dense operand's blocks are
  /// listed piece after piece, and within a piece by group and by the pattern's block row or
  /// column. Only its home may write an output.
  std::vector<int> homes{};

  [[nodiscard]] Index num_pieces() const { return static_cast<Index>(boundaries.size()) - 1; }

  /// The range that `pieces` cover in a free dimension of `size`. The boundaries are scaled from
  /// the planned size, and rounded to the grain.
  [[nodiscard]] Range extent(Range pieces, Index size) const;

  friend bool operator==(const Schedule&, const Schedule&) = default;
};

/// Checks that `schedule` computes each stored block in each piece exactly once, and delivers it to
/// the right output without a race. Otherwise it throws a ScheduleError that names the first fault.
void validate(const Schedule& schedule, const Problem& problem);

}  // namespace tilemul
