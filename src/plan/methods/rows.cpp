#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "matrix/support.hpp"
#include "plan/frame.hpp"
#include "plan/methods/methods.hpp"
#include "plan/tiling.hpp"
#include "support/buckets.hpp"

namespace tilemul {
namespace {

// A cut moves to the end of a line if that shifts at most this share of a task's work.
constexpr double kTolerance = 1.0 / 32;
// When threads write parts of one row of the output, their prefetchers take each other's cache
// lines.
constexpr double kSharedRowCycles = 120;
// Up to this, estimates of time decide. Beyond it, balance does.
constexpr double kMostImbalance = 1.08;

// A place in the order: before block `at`, with `line` the first line that is not wholly before it.
struct Cut {
  Index line;
  Index at;
};

// Cuts of equal work, where a line costs its blocks and `line_cost` more for being stored.
std::vector<Cut> cut_lines(const std::vector<Index>& starts, Index parts, double line_cost) {
  const Index num_lines = std::ssize(starts) - 1;
  const auto work_before = [&](Index line) {
    return static_cast<double>(starts[line]) + line_cost * static_cast<double>(line);
  };
  const double share = work_before(num_lines) / static_cast<double>(parts);
  // Fewer blocks than this are not worth a partial of their own.
  const Index fewest_split = std::max<Index>(1, static_cast<Index>(line_cost / 2));
  std::vector<Cut> cuts{{0, 0}};
  Index line = 0;
  for (Index part = 1; part < parts; ++part) {
    const double goal = share * static_cast<double>(part);
    while (line + 1 < num_lines && work_before(line + 1) <= goal) ++line;
    const double before = goal - work_before(line);
    const double after = work_before(line + 1) - goal;
    const Index at = starts[line] + static_cast<Index>(before);
    const Index shorter_side =
        std::min(at - std::max(starts[line], cuts.back().at), starts[line + 1] - at);
    if (std::min(before, after) > kTolerance * share && shorter_side >= fewest_split) {
      cuts.push_back({line, at});
    } else if (before <= after && cuts.back().at <= starts[line] && cuts.back().line <= line) {
      cuts.push_back({line, starts[line]});
    } else if (before <= after) {
      cuts.push_back(cuts.back());
    } else {
      cuts.push_back({line + 1, starts[line + 1]});
    }
  }
  cuts.push_back({num_lines, starts.back()});
  return cuts;
}

class LineScheduler {
 public:
  LineScheduler(Schedule& schedule, const std::vector<Index>& starts)
      : schedule_(schedule), starts_(starts) {}

  // The lines between two cuts: the end of a split line, whole lines, and the start of another.
  void add_part(Cut from, Cut to, Index piece, int tile) {
    piece_ = {piece, piece + 1};
    tile_ = tile;
    if (from.at > starts_[from.line]) {
      add_partial(from.line, {from.at, std::min(to.at, starts_[from.line + 1])});
      if (to.line == from.line) return;
      ++from.line;
    }
    if (starts_[from.line] < starts_[to.line]) {
      schedule_.tasks.push_back({{starts_[from.line], starts_[to.line]}, piece_, tile_});
    }
    add_zeros({from.line, to.line});
    add_partial(to.line, {starts_[to.line], to.at});
  }

 private:
  void add_partial(Index line, Range blocks) {
    if (blocks.size() == 0) return;
    schedule_.tasks.push_back({blocks, piece_, tile_, 0, Sink::partial});
    const Index partial = std::ssize(schedule_.sources);
    schedule_.sources.push_back(partial);
    if (blocks.begin == starts_[line]) first_partial_ = partial;
    if (blocks.end == starts_[line + 1]) {
      schedule_.reductions.push_back(
          {{line, line + 1}, piece_, {first_partial_, partial + 1}, tile_});
    }
  }

  void add_zeros(Range lines) {
    for (Index line = lines.begin; line < lines.end; ++line) {
      const Index first = line;
      while (line < lines.end && starts_[line] == starts_[line + 1]) ++line;
      if (line > first) schedule_.reductions.push_back({{first, line}, piece_, {}, tile_});
    }
  }

  Schedule& schedule_;
  const std::vector<Index>& starts_;
  Range piece_;
  int tile_ = 0;
  Index first_partial_ = 0;
};

// The imbalance beyond what is tolerated, if all tiles had the work of the fullest. Few blocks
// cannot be dealt evenly, unless pieces make more units of them.
double excess(double padded_work, Index blocks, Index size) {
  return std::max(padded_work / std::max(real(blocks) * real(size), 1.0) - kMostImbalance, 0.0);
}

// Every thread that shares a piece of the free dimension packs it, while narrow pieces waste
// registers: the cost model weighs one against the other.
Index best_piece_count(const Frame& frame, const Target& target, Index size, Index grain,
                       Index tiles) {
  Index best = 1;
  std::pair<double, double> least;
  for (Index pieces = 1; pieces <= std::min(tiles, ceil_div(size, grain)); ++pieces) {
    if (tiles % pieces != 0) continue;
    const Index width = std::min(size, ceil_div(ceil_div(size, grain), pieces) * grain);
    const bool shares_rows = pieces > 1 && !frame.dense_transposed;
    const Index shared_rows = shares_rows ? frame.groups * frame.shape.rows * pieces / tiles : 0;
    const double cycles = choose_tiling(frame, target, width, tiles / pieces).cycles +
                          kSharedRowCycles * static_cast<double>(shared_rows);
    const Index most_blocks = ceil_div(frame.num_blocks, tiles / pieces);
    const std::pair rank{excess(real(most_blocks * tiles) * real(width), frame.num_blocks, size),
                         cycles};
    if (pieces == 1 || rank < least) {
      best = pieces;
      least = rank;
    }
  }
  return best;
}

// The price of a line is only an estimate, and gives way where it would unbalance the blocks.
std::vector<Cut> balanced_cuts(const std::vector<Index>& starts, Index tiles, Index parts_per_tile,
                               double line_cost) {
  for (;; line_cost = line_cost < 1 ? 0 : line_cost / 2) {
    std::vector<Cut> cuts = cut_lines(starts, tiles * parts_per_tile, line_cost);
    Index most = 0;
    for (Index part = 0; part < tiles * parts_per_tile; part += parts_per_tile)
      most = std::max(most, cuts[part + parts_per_tile].at - cuts[part].at);
    const double mean = real(starts.back()) / real(tiles);
    if (line_cost == 0 || real(most) <= std::max(kMostImbalance * mean, std::ceil(mean)))
      return cuts;
  }
}

Schedule schedule_product(const Problem& problem, const Target& target, const PlanOptions& options,
                          Index tiles, Index pieces) {
  const Frame frame = frame_of(problem);
  const Index tiles_per_piece = tiles / pieces;
  const Tiling tiling =
      choose_tiling(frame, target, ceil_div(problem.size, pieces), tiles_per_piece);
  const Index parts_per_tile = tiling.packs || tiles == 1 ? 1 : options.tasks_per_tile;

  const std::vector<std::int32_t> output_of = lines_of(problem).output;
  Buckets lines = sort_into_buckets(frame.num_blocks, frame.groups * frame.grid.rows,
                                    [&](Index block) { return output_of[block]; });
  Schedule schedule{.tiles = static_cast<int>(tiles),
                    .grain = options.grain,
                    .order = std::move(lines.items),
                    .boundaries = even_boundaries(problem.size, pieces, options.grain)};
  if (frame.grid.rows == 0) return schedule;

  const auto cuts = balanced_cuts(lines.starts, tiles_per_piece, parts_per_tile, tiling.line_cost);
  LineScheduler scheduler(schedule, lines.starts);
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
  const Frame frame = frame_of(problem);
  const BlockLines lines = lines_of(problem);
  const auto work = [&](Index block) {
    const bool computed =
        problem.keep == Keep::all ||
        reaches_triangle(problem.keep, frame.block, lines.output[block] % frame.grid.rows,
                         lines.input[block]);
    return computed ? 1 + static_cast<double>(problem.size) / 16 : 1;
  };
  double total = 0;
  for (Index block = 0; block < frame.num_blocks; ++block) total += work(block);
  std::vector<Index> cuts{0};
  double done = 0;
  Index block = 0;
  for (Index part = 1; part < parts; ++part) {
    const double goal = total * static_cast<double>(part) / static_cast<double>(parts);
    while (block < frame.num_blocks && done + work(block) / 2 < goal) done += work(block++);
    cuts.push_back(block);
  }
  cuts.push_back(frame.num_blocks);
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
  const Frame frame = frame_of(problem);
  const Index blocks = frame.num_blocks;
  const Index tiles =
      useful_threads(choose_sampled_tiling(frame, target, problem.size).cycles, target);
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
  // Tiles take equal runs of units, and share the blocks in which a run ends.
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
  const Frame frame = frame_of(problem);
  const Index tiles = useful_threads(choose_tiling(frame, target, problem.size, 1).cycles, target);
  return schedule_product(problem, target, options, tiles,
                          best_piece_count(frame, target, problem.size, options.grain, tiles));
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

Cutting cut_rows(const Slice& slice) {
  Cutting cutting{.order = identity_order(slice.num_blocks())};
  cutting.share_out({0, slice.num_blocks()}, 0, {0, slice.target.tiles},
                    slice.space.sampled ? std::span<const std::int32_t>() : slice.rows.of_block);
  return cutting;
}

}  // namespace tilemul
