#include <algorithm>
#include <utility>

#include "plan/chip/methods.hpp"
#include "support/numbers.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

// The output is a grid: rows × pieces in S·D, and the pattern itself in a sampled product. A walk
// goes along one row of the grid, or down one column, and comes back along the next.
enum class Walk : std::uint8_t { along_rows, across_rows };

// Hands out work in the order in which it comes, an even share to each tile.
class Filler {
 public:
  Filler(Cutting& cutting, Index work, Index units, int tiles)
      : cutting_(cutting),
        per_tile_(real(work) / real(std::min<Index>(units, tiles))),
        tiles_(tiles) {}

  // `sum` names what the task sums over, its blocks or its pieces. unit_work(i) is one's work.
  template <class UnitWork>
  void add(Task task, Range Task::*sum, const UnitWork& unit_work) {
    const Range all = task.*sum;
    for (Index unit = all.begin; unit < all.end; ++unit) {
      const double middle = real(done_) + real(unit_work(unit)) / 2;
      done_ += unit_work(unit);
      task.tile = std::min(static_cast<int>(middle / per_tile_), tiles_ - 1);
      if (unit == all.begin || task.tile != cutting_.tasks.back().tile) {
        (task.*sum).begin = unit;
        cutting_.tasks.push_back(task);
      }
      (cutting_.tasks.back().*sum).end = unit + 1;
    }
  }

 private:
  Cutting& cutting_;
  double per_tile_;
  int tiles_;
  Index done_ = 0;
};

// Calls body(outer, inner) for a grid whose rows have these lengths, every other row backwards.
template <class Length, class Body>
void serpentine(Index count, const Length& length, const Body& body) {
  for (Index outer = 0; outer < count; ++outer) {
    const Index steps = length(outer);
    for (Index i = 0; i < steps; ++i) body(outer, outer % 2 == 0 ? i : steps - 1 - i);
  }
}

class Walker {
 public:
  explicit Walker(const Slice& slice)
      : slice_(slice),
        space_(slice.space),
        pieces_(slice.most_pieces),
        widths_(slice.widths(pieces_)),
        most_ranges_(space_.sampled ? pieces_ : ceil_div(slice.num_blocks(), slice.rows.count())) {}

  [[nodiscard]] Cutting best() const {
    std::array starts{start(Walk::along_rows), start(Walk::across_rows)};
    if (starts[1].peak < starts[0].peak) std::swap(starts[0], starts[1]);
    Candidate best = climb(starts[0]);
    if (real(starts[1].peak) < 1.3 * real(best.peak)) {
      if (const Candidate other = climb(starts[1]); other.peak < best.peak) best = other;
    }
    Cutting cutting = cut(best.walk, best.ranges);
    cutting.homing = Homing::burdened;
    const bool by_rows = best.walk == Walk::along_rows;
    cutting.details = {
        {"pieces", pieces_},
        {"tasks", std::ssize(cutting.tasks)},
        {"ranges", best.ranges},
        {"walk", by_rows || space_.sampled ? slice_.name_of(by_rows ? kRow : kCol) : "pieces"}};
    return cutting;
  }

 private:
  struct Candidate {
    Walk walk;
    Index ranges;
    Index peak;
  };

  // More ranges make more partials, but each needs less of the input that a walk's row shares.
  [[nodiscard]] double modelled_peak(Walk walk, Index ranges) const {
    const double tiles = slice_.target.tiles;
    const double blocks = real(slice_.num_blocks());
    const double units_per_tile = blocks * real(pieces_) / tiles;
    const bool by_rows = walk == Walk::along_rows;
    // A row of the walk shares one input. Each unit needs its own block of the other input.
    const Part shared = space_.sampled ? (by_rows ? kRow : kCol) : (by_rows ? kBlock : kCol);
    const Part own = space_.operands[space_.operands[0] == shared ? 1 : 0];
    const double shared_blocks = space_.sampled ? real(pieces_)
                                 : by_rows      ? blocks / real(slice_.rows.count())
                                           : real(slice_.cols.count()) / real(space_.form.groups);
    const double outputs = space_.sampled ? blocks : real(slice_.rows.count() * pieces_);
    const double partials = ranges == 1 ? 0
                                        : real(space_.partial_bytes(widths_[0]) * ranges) *
                                              std::max(1.0, outputs / tiles);
    const double inputs = real(space_.bytes(own, widths_[0])) * units_per_tile +
                          real(space_.bytes(shared, widths_[0])) * shared_blocks / real(ranges);
    return partials + std::max(inputs, partials);
  }

  [[nodiscard]] Candidate start(Walk walk) const {
    Index best = 1;
    for (Index ranges = 2; ranges <= most_ranges_; ranges += 1 + ranges / 16) {
      if (modelled_peak(walk, ranges) < modelled_peak(walk, best)) best = ranges;
    }
    return measured(walk, best);
  }

  [[nodiscard]] Candidate climb(const Candidate& start) const {
    constexpr int kMostSteps = 5;
    Candidate best = start;
    for (const Index direction : {1, -1}) {
      Candidate at = start;
      for (int step = 0; step < kMostSteps; ++step) {
        const Index ranges = at.ranges + direction * (1 + at.ranges / 8);
        if (ranges < 1 || ranges > most_ranges_) break;
        at = measured(at.walk, ranges);
        if (at.peak < best.peak) best = at;
        if (real(at.peak) > 1.1 * real(best.peak)) break;
      }
    }
    return best;
  }

  // Counts the fullest tile's inputs and partials. It receives about as many partials as it makes.
  [[nodiscard]] Candidate measured(Walk walk, Index ranges) const {
    const Cutting cutting = cut(walk, ranges);
    std::array<std::vector<int>, 3> last_tile;
    for (const Part part : std::span(space_.operands).first(2)) {
      last_tile[part].assign(
          part == kBlock ? slice_.num_blocks() : slice_.lines(part).count() * pieces_, -1);
    }
    std::vector<Index> inputs(slice_.target.tiles);
    std::vector<Index> partials(slice_.target.tiles);
    for (const Task& task : cutting.tasks) {
      note_progress(task.blocks.size() * task.pieces.size());
      if (ranges > 1) partials[task.tile] += space_.partial_bytes(widths_[task.pieces.begin]);
      for (const Part part : std::span(space_.operands).first(2)) {
        for (Index at = task.blocks.begin; at < task.blocks.end; ++at) {
          for (Index piece = task.pieces.begin; piece < task.pieces.end; ++piece) {
            const Index datum =
                part == kBlock ? at : slice_.lines(part).of_block[at] * pieces_ + piece;
            if (std::exchange(last_tile[part][datum], task.tile) == task.tile) continue;
            inputs[task.tile] += space_.bytes(part, widths_[piece]);
          }
        }
      }
    }
    Index peak = 0;
    for (std::size_t tile = 0; tile < inputs.size(); ++tile) {
      peak = std::max(peak, partials[tile] + std::max(inputs[tile], partials[tile]));
    }
    return {walk, ranges, peak};
  }

  [[nodiscard]] Cutting cut(Walk walk, Index ranges) const {
    const Index blocks = slice_.num_blocks();
    Cutting cutting{.pieces = pieces_, .order = identity_order(blocks)};
    Filler filler(cutting, blocks * slice_.width, blocks * pieces_, slice_.target.tiles);
    if (space_.sampled) {
      walk_pattern(filler, slice_.lines(walk == Walk::along_rows ? kRow : kCol), ranges);
    } else {
      walk_rows_and_pieces(filler, walk, ranges);
    }
    return cutting;
  }

  void walk_pattern(Filler& filler, const Lines& lines, Index ranges) const {
    for (Index range = 0; range < ranges; ++range) {
      serpentine(
          lines.count(), [&](Index line) { return std::ssize(lines.blocks[line]); },
          [&](Index line, Index i) {
            const Index block = lines.blocks[line][i];
            filler.add({{block, block + 1}, even_part({0, pieces_}, range, ranges)}, &Task::pieces,
                       [&](Index piece) { return widths_[piece]; });
          });
    }
  }

  void walk_rows_and_pieces(Filler& filler, Walk walk, Index ranges) const {
    // For each range of the summed side, the run of blocks that each row has in it, if any.
    std::vector<std::vector<Range>> runs(ranges);
    const Index side = space_.form.grid.cols;
    for (Index block = 0; block < slice_.num_blocks(); ++block) {
      const Index col = slice_.cols.old_numbers[slice_.cols.of_block[block]] % side;
      std::vector<Range>& rows = runs[col * ranges / side];
      if (rows.empty() || slice_.rows.of_block[rows.back().begin] != slice_.rows.of_block[block]) {
        rows.push_back({block, block});
      }
      ++rows.back().end;
    }
    const bool by_rows = walk == Walk::along_rows;
    for (const std::vector<Range>& rows : runs) {
      serpentine(
          by_rows ? std::ssize(rows) : pieces_,
          [&](Index) { return by_rows ? pieces_ : std::ssize(rows); },
          [&](Index outer, Index inner) {
            const Index piece = by_rows ? inner : outer;
            filler.add({rows[by_rows ? outer : inner], {piece, piece + 1}}, &Task::blocks,
                       [&](Index) { return widths_[piece]; });
          });
    }
  }

  const Slice& slice_;
  const Space& space_;
  Index pieces_;
  std::vector<Index> widths_;
  Index most_ranges_;
};

}  // namespace

Cutting cut_block_group2(const Slice& slice) { return Walker(slice).best(); }

}  // namespace tilemul
