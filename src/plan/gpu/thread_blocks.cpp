// The method "rows" on a GPU, where a tile is a thread block. The hardware starts thread blocks in
// order, as others end. So the heaviest go first, and none may exceed a fair share of the work.

#include "plan/gpu/thread_blocks.hpp"

#include <algorithm>
#include <cmath>

#include "cuda/model/tiling.hpp"
#include "plan/gpu/bands.hpp"
#include "schedule/runs.hpp"
#include "support/buckets.hpp"
#include "support/numbers.hpp"

namespace tilemul {
namespace {

// The fewest terms in a cut sum. Fewer would not repay filling the pipeline and storing a partial.
constexpr Index kShortestTiledSum = 512;
constexpr Index kShortestSumOfALane = 32;

// Two thread blocks of the largest tiles fit a multiprocessor, and eight thin ones keep it busy.
double tiles_at_once(const GpuTiling& tiling, const Target& target) {
  return real(target.tiles) * (tiling.kernel == GpuKernel::thin ? 8 * tiling.teams() : 2);
}

Index shortest_sum(const GpuTiling& tiling) {
  return tiling.kernel == GpuKernel::thin ? kShortestSumOfALane * tiling.along * tiling.run
                                          : kShortestTiledSum;
}

void add_task(Schedule& schedule, Range blocks, Range pieces, Sink sink) {
  // Tasks share a tile only if there are more than kMaxTiles of them.
  const auto tile = static_cast<int>(std::ssize(schedule.tasks) % kMaxTiles);
  schedule.tasks.push_back({blocks, pieces, tile, 0, sink});
  schedule.tiles = std::max(schedule.tiles, tile + 1);
}

void add_reduction(Schedule& schedule, Index output, Index first_source) {
  schedule.reductions.push_back({{output, output + 1},
                                 {0, 1},
                                 {first_source, std::ssize(schedule.sources)},
                                 schedule.tasks.back().tile});
}

void add_split_row(Schedule& schedule, Index row, Range blocks, Index parts) {
  const Index first = std::ssize(schedule.sources);

  for (Index part = 0; part < parts; ++part) {
    add_task(schedule, even_part(blocks, part, parts), {0, 1}, Sink::partial);
    schedule.sources.push_back(first + part);
  }
  add_reduction(schedule, row, first);
}

Schedule schedule_product(const Problem& problem, const Target& target,
                          const PlanOptions& options) {
  const CanonicalProblem form = canonical_form(problem);
  const GpuTiling tiling = choose_gpu_tiling(form, problem.size, target.tiles);
  const Index strips = ceil_div(form.block.rows, tiling.rows);
  const double fair_share = real(form.num_blocks) *
                            real(strips * ceil_div(problem.size, tiling.cols)) /
                            tiles_at_once(tiling, target);
  const Index longest = std::max(static_cast<Index>(std::min(std::ceil(fair_share), 0x1p60)),
                                 ceil_div(shortest_sum(tiling), form.block.cols));

  const Index num_rows = form.groups * form.grid.rows;
  const std::vector<std::int32_t> output_of = coordinates_of(problem).output;
  const Buckets rows =
      sort_into_buckets(form.num_blocks, num_rows, [&](Index block) { return output_of[block]; });
  Schedule schedule{.grain = options.grain, .boundaries = {0, problem.size}};
  std::vector<Index> busy;
  for (Index row = 0; row < num_rows; ++row) {
    if (!rows[row].empty()) {
      busy.push_back(row);
    } else if (!schedule.reductions.empty() && schedule.reductions.back().outputs.end == row) {
      ++schedule.reductions.back().outputs.end;
    } else {
      schedule.reductions.push_back({{row, row + 1}, {0, 1}});
    }
  }
  if (const auto bands = choose_bands(problem, target, options); !bands.empty()) {
    for (const std::vector<Index>& band : bands) {
      const Index first = std::ssize(schedule.order);
      for (const Index row : band)
        schedule.order.insert(schedule.order.end(), rows[row].begin(), rows[row].end());
      add_task(schedule, {first, std::ssize(schedule.order)}, {0, 1}, Sink::write);
    }
    return schedule;
  }
  std::ranges::stable_sort(busy, [&](Index a, Index b) { return rows[a].size() > rows[b].size(); });

  const Index rows_per_task =
      std::max(tiling.teams() / strips, ceil_div(std::ssize(busy), kMaxTiles));
  Index room = 0;
  for (const Index row : busy) {
    const Range blocks{std::ssize(schedule.order),
                       std::ssize(schedule.order) + std::ssize(rows[row])};
    schedule.order.insert(schedule.order.end(), rows[row].begin(), rows[row].end());
    if (blocks.size() > longest) {
      add_split_row(schedule, row, blocks, ceil_div(blocks.size(), longest));
    } else if (room-- > 0) {
      schedule.tasks.back().blocks.end = blocks.end;
    } else {
      add_task(schedule, blocks, {0, 1}, Sink::write);
      room = rows_per_task - 1;
    }
  }
  return schedule;
}

// Cuts each block row into *bunches*: runs of consecutive blocks that fill a tile's width.
std::vector<Range> bunches_of(const Pattern& pattern, Index blocks) {
  std::vector<Range> bunches;
  const auto starts = pattern.indptr();
  for (std::size_t row = 0; row + 1 < starts.size(); ++row) {
    for (Index first = starts[row]; first < starts[row + 1]; first += blocks) {
      bunches.push_back({first, std::min(first + blocks, starts[row + 1])});
    }
  }
  return bunches;
}

Schedule schedule_sampled(const Problem& problem, const Target& target, Index grain) {
  const CanonicalProblem form = canonical_form(problem);
  const GpuTiling tiling = choose_sampled_gpu_tiling(form);
  const std::vector<Range> bunches =
      bunches_of(problem.pattern, std::max<Index>(1, tiling.cols / form.block.cols));
  const Index count = std::ssize(bunches);
  // All sums have the same length. They are cut only if the bunches are too few to fill the GPU.
  const double tiles =
      real(count * ceil_div(form.block.rows, tiling.rows) * ceil_div(form.block.cols, tiling.cols));
  const Index pieces = std::max<Index>(
      1, std::min(static_cast<Index>(tiles_at_once(tiling, target) / std::max(tiles, 1.0)),
                  problem.size / std::max(shortest_sum(tiling), grain)));

  Schedule schedule{.grain = grain,
                    .order = identity_order(form.num_blocks),
                    .boundaries = even_boundaries(problem.size, pieces, grain)};
  if (pieces == 1) {
    const Index step = std::max<Index>(tiling.teams(), ceil_div(count, kMaxTiles));
    for (Index first = 0; first < count; first += step) {
      add_task(schedule, {bunches[first].begin, bunches[std::min(first + step, count) - 1].end},
               {0, 1}, Sink::write);
    }
    return schedule;
  }
  for (const Range blocks : bunches) {
    for (Index piece = 0; piece < pieces; ++piece) {
      add_task(schedule, blocks, {piece, piece + 1}, Sink::partial);
    }
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      const Index first = std::ssize(schedule.sources);
      for (Index piece = 0; piece < pieces; ++piece) {
        schedule.sources.push_back(blocks.begin * pieces + piece * blocks.size() + block -
                                   blocks.begin);
      }
      add_reduction(schedule, block, first);
    }
  }
  return schedule;
}

}  // namespace

Schedule schedule_thread_blocks(const Problem& problem, const Target& target,
                                const PlanOptions& options) {
  return problem.op == Op::sampled ? schedule_sampled(problem, target, options.grain)
                                   : schedule_product(problem, target, options);
}

}  // namespace tilemul
