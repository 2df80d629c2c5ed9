#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "cpu/model/machine.hpp"
#include "cpu/model/tiling.hpp"
#include "matrix/support.hpp"
#include "plan/cpu/methods.hpp"
#include "schedule/canonical.hpp"
#include "schedule/runs.hpp"
#include "support/buckets.hpp"

namespace tilemul {
namespace {

// A cut moves to the end of a row if that shifts at most this share of a task's work.
constexpr double kTolerance = 1.0 / 32;
// When threads write parts of one output row, their prefetchers take each other's cache lines. On a
// CPU whose cores share a cache through a mesh, that matters less than keeping each thread's
// operand in its own cache.
constexpr double kSharedRowCycles = 120;
// Below this imbalance, estimated time decides between schedules. Above it, balance does.
constexpr double kMostImbalance = 1.08;

// A cut just before block `at`. `row` is the first row that is not wholly before the cut.
struct Cut {
  Index row;
  Index at;
};

// Cuts the rows into parts of equal work. A row costs its blocks, plus `row_cost` for storing it.
std::vector<Cut> cut_rows(const std::vector<Index>& starts, Index parts, double row_cost,
                          bool may_split) {
  const Index num_rows = std::ssize(starts) - 1;
  const auto work_before = [&](Index row) { return real(starts[row]) + row_cost * real(row); };
  const double share = work_before(num_rows) / real(parts);
  // Fewer blocks than this are not worth a partial of their own.
  const Index fewest_split = std::max<Index>(1, static_cast<Index>(row_cost / 2));
  std::vector<Cut> cuts{{0, 0}};
  Index row = 0;
  for (Index part = 1; part < parts; ++part) {
    const double goal = share * real(part);
    while (row + 1 < num_rows && work_before(row + 1) <= goal) ++row;
    const double before = goal - work_before(row);
    const double after = work_before(row + 1) - goal;
    const Index at = starts[row] + static_cast<Index>(before);
    const Index shorter_side =
        std::min(at - std::max(starts[row], cuts.back().at), starts[row + 1] - at);
    if (may_split && std::min(before, after) > kTolerance * share && shorter_side >= fewest_split) {
      cuts.push_back({row, at});
    } else if (before <= after && cuts.back().at <= starts[row] && cuts.back().row <= row) {
      cuts.push_back({row, starts[row]});
    } else if (before <= after) {
      cuts.push_back(cuts.back());
    } else {
      cuts.push_back({row + 1, starts[row + 1]});
    }
  }
  cuts.push_back({num_rows, starts.back()});
  return cuts;
}

class RowScheduler {
 public:
  RowScheduler(Schedule& schedule, const std::vector<Index>& starts)
      : schedule_(schedule), starts_(starts) {}

  // The rows between two cuts: the end of a split row, whole rows, and the start of another.
  void add_part(Cut from, Cut to, Index piece, int tile) {
    piece_ = {piece, piece + 1};
    tile_ = tile;
    if (from.at > starts_[from.row]) {
      add_partial(from.row, {from.at, std::min(to.at, starts_[from.row + 1])});
      if (to.row == from.row) return;
      ++from.row;
    }
    if (starts_[from.row] < starts_[to.row]) {
      schedule_.tasks.push_back({{starts_[from.row], starts_[to.row]}, piece_, tile_});
    }
    add_zeros({from.row, to.row});
    add_partial(to.row, {starts_[to.row], to.at});
  }

 private:
  void add_partial(Index row, Range blocks) {
    if (blocks.size() == 0) return;
    schedule_.tasks.push_back({blocks, piece_, tile_, 0, Sink::partial});
    const Index partial = std::ssize(schedule_.sources);
    schedule_.sources.push_back(partial);
    if (blocks.begin == starts_[row]) first_partial_ = partial;
    if (blocks.end == starts_[row + 1]) {
      schedule_.reductions.push_back(
          {{row, row + 1}, piece_, {first_partial_, partial + 1}, tile_});
    }
  }

  void add_zeros(Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index first = row;
      while (row < rows.end && starts_[row] == starts_[row + 1]) ++row;
      if (row > first) schedule_.reductions.push_back({{first, row}, piece_, {}, tile_});
    }
  }

  Schedule& schedule_;
  const std::vector<Index>& starts_;
  Range piece_;
  int tile_ = 0;
  Index first_partial_ = 0;
};

// The imbalance above kMostImbalance. `padded_work` is the fullest tile's work times the tiles. A
// few blocks cannot be dealt evenly, unless pieces cut them into more units.
double excess(double padded_work, Index blocks, Index size) {
  return std::max(padded_work / std::max(real(blocks) * real(size), 1.0) - kMostImbalance, 0.0);
}

// Every thread that shares a piece of the free dimension packs it, while narrow pieces waste
// registers: the cost model weighs one against the other.
Index best_piece_count(const CanonicalProblem& form, const Target& target, Index size, Index grain,
                       Index tiles) {
  Index best = 1;
  std::pair<double, double> least;
  for (Index pieces = 1; pieces <= std::min(tiles, ceil_div(size, grain)); ++pieces) {
    if (tiles % pieces != 0) continue;
    const Index width = std::min(size, ceil_div(ceil_div(size, grain), pieces) * grain);
    const bool shares_rows = pieces > 1 && !form.dense_transposed;
    const Index shared_rows = shares_rows ? form.groups * form.shape.rows * pieces / tiles : 0;
    const double cycles =
        cpu::choose_tiling(form, target, width, tiles / pieces).cycles +
        kSharedRowCycles / std::pow(cpu::sharing_slowdown(), 2) * real(shared_rows);
    const Index most_blocks = ceil_div(form.num_blocks, tiles / pieces);
    const std::pair rank{excess(real(most_blocks * tiles) * real(width), form.num_blocks, size),
                         cycles};
    if (pieces == 1 || rank < least) {
      best = pieces;
      least = rank;
    }
  }
  return best;
}

// `row_cost` is only an estimate, so it is halved until the blocks are balanced.
std::vector<Cut> balanced_cuts(const std::vector<Index>& starts, Index tiles, Index parts_per_tile,
                               double row_cost, bool may_split) {
  for (;; row_cost = row_cost < 1 ? 0 : row_cost / 2) {
    std::vector<Cut> cuts = cut_rows(starts, tiles * parts_per_tile, row_cost, may_split);
    Index most = 0;
    for (Index part = 0; part < tiles * parts_per_tile; part += parts_per_tile)
      most = std::max(most, cuts[part + parts_per_tile].at - cuts[part].at);
    const double mean = real(starts.back()) / real(tiles);
    if (row_cost == 0 || real(most) <= std::max(kMostImbalance * mean, std::ceil(mean)))
      return cuts;
  }
}

Buckets blocks_by_row(const Problem& problem, const CanonicalProblem& form) {
  const auto indptr = problem.pattern.indptr();
  if (!form.by_columns) return {{indptr.begin(), indptr.end()}, identity_order(form.num_blocks)};
  const std::vector<std::int32_t> output_of = coordinates_of(problem).output;
  return sort_into_buckets(form.num_blocks, form.groups * form.grid.rows,
                           [&](Index block) { return output_of[block]; });
}

Schedule schedule_product(const Problem& problem, const Target& target, const PlanOptions& options,
                          Index tiles, Index pieces) {
  const CanonicalProblem form = canonical_form(problem);
  const Index tiles_per_piece = tiles / pieces;
  const cpu::Tiling tiling =
      cpu::choose_tiling(form, target, ceil_div(problem.size, pieces), tiles_per_piece);
  const Index parts_per_tile = tiling.packs || tiles == 1 ? 1 : options.tasks_per_tile;

  Buckets rows = blocks_by_row(problem, form);
  Schedule schedule{.tiles = static_cast<int>(tiles),
                    .grain = options.grain,
                    .order = std::move(rows.items),
                    .boundaries = even_boundaries(problem.size, pieces, options.grain)};
  if (form.grid.rows == 0) return schedule;

  // int8 rows are never split: partials round differently, and int8 must not depend on the machine.
  const auto cuts = balanced_cuts(rows.starts, tiles_per_piece, parts_per_tile, tiling.row_cost,
                                  !tiling.is_int8());
  RowScheduler scheduler(schedule, rows.starts);
  for (Index piece = 0; piece < pieces; ++piece) {
    for (Index part = 0; part + 1 < std::ssize(cuts); ++part) {
      scheduler.add_part(cuts[part], cuts[part + 1], piece,
                         static_cast<int>(piece * tiles_per_piece + part / parts_per_tile));
    }
  }
  return schedule;
}

// Runs of blocks with equal work, where a block outside the triangle is only cleared.
std::vector<Index> cut_blocks(const Problem& problem, Index parts) {
  const CanonicalProblem form = canonical_form(problem);
  const BlockCoordinates rows = coordinates_of(problem);
  const auto work = [&](Index block) {
    const bool computed = problem.keep == Keep::all ||
                          reaches_triangle(problem.keep, form.block,
                                           rows.output[block] % form.grid.rows, rows.input[block]);
    return computed ? 1 + real(problem.size) / 16 : 1;
  };
  double total = 0;
  for (Index block = 0; block < form.num_blocks; ++block) total += work(block);
  std::vector<Index> cuts{0};
  double done = 0;
  Index block = 0;
  for (Index part = 1; part < parts; ++part) {
    const double goal = total * real(part) / real(parts);
    while (block < form.num_blocks && done + work(block) / 2 < goal) done += work(block++);
    cuts.push_back(block);
  }
  cuts.push_back(form.num_blocks);
  return cuts;
}

Index fewest_even_pieces(Index blocks, Index size, Index grain, Index tiles) {
  const Index grains = ceil_div(size, grain);
  std::pair best{std::numeric_limits<double>::infinity(), Index{1}};
  for (Index pieces = 1; pieces <= std::min(grains, tiles) && best.first > 0; ++pieces) {
    const Index width = std::min(size, ceil_div(grains, pieces) * grain);
    const Index most_units = ceil_div(blocks * pieces, tiles);
    best = std::min(best, {excess(real(most_units * tiles) * real(width), blocks, size), pieces});
  }
  return best.second;
}

Schedule schedule_sampled(const Problem& problem, const Target& target,
                          const PlanOptions& options) {
  const CanonicalProblem form = canonical_form(problem);
  const Index blocks = form.num_blocks;
  const Index tiles =
      cpu::useful_threads(cpu::choose_sampled_tiling(form, target, problem.size).cycles, target);
  const Index pieces = fewest_even_pieces(blocks, problem.size, options.grain, tiles);
  const Index parts = std::min(blocks, tiles == 1 ? 1 : tiles * options.tasks_per_tile);

  Schedule schedule{.tiles = static_cast<int>(tiles),
                    .grain = options.grain,
                    .order = identity_order(blocks),
                    .boundaries = even_boundaries(problem.size, pieces, options.grain)};
  if (pieces == 1) {
    const std::vector<Index> cuts = cut_blocks(problem, parts);
    for (Index part = 0; part < parts; ++part) {
      schedule.tasks.push_back(
          {{cuts[part], cuts[part + 1]}, {0, 1}, static_cast<int>(part * tiles / parts)});
    }
    return schedule;
  }
  // Tiles take equal runs of units. A block in which a run ends is shared, through partials.
  const auto tile_of = [&](Index block, Index piece) {
    return static_cast<int>((block * pieces + piece) * tiles / (blocks * pieces));
  };
  for (Index block = 0; block < blocks; ++block) {
    const int home = tile_of(block, 0);
    if (home == tile_of(block, pieces - 1)) {
      schedule.tasks.push_back({{block, block + 1}, {0, pieces}, home});
      continue;
    }
    const Index first_source = std::ssize(schedule.sources);
    for (Range own{0, 0}; own.end < pieces; own.begin = own.end) {
      const int tile = tile_of(block, own.begin);
      while (own.end < pieces && tile_of(block, own.end) == tile) ++own.end;
      schedule.sources.push_back(std::ssize(schedule.sources));
      schedule.tasks.push_back({{block, block + 1}, own, tile, 0, Sink::partial});
    }
    schedule.reductions.push_back(
        {{block, block + 1}, {0, 1}, {first_source, std::ssize(schedule.sources)}, home});
  }
  return schedule;
}

}  // namespace

Schedule schedule_rows(const Problem& problem, const Target& target, const PlanOptions& options) {
  if (problem.op == Op::sampled) return schedule_sampled(problem, target, options);
  const CanonicalProblem form = canonical_form(problem);
  const Index tiles =
      cpu::useful_threads(cpu::choose_tiling(form, target, problem.size, 1).cycles, target);
  return schedule_product(problem, target, options, tiles,
                          best_piece_count(form, target, problem.size, options.grain, tiles));
}

void for_other_rows(const Problem& problem, const Target& target, const PlanOptions& options,
                    const Schedule& usual, const std::function<void(Schedule)>& take) {
  for (const Index tiles : std::set{std::max(1, usual.tiles / 2), usual.tiles, target.tiles}) {
    for (Index pieces = 1; pieces <= std::min(tiles, ceil_div(problem.size, options.grain));
         ++pieces) {
      if (tiles % pieces == 0 && (tiles != usual.tiles || pieces != usual.num_pieces()))
        take(schedule_product(problem, target, options, tiles, pieces));
    }
  }
}

}  // namespace tilemul
