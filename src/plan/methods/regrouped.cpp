#include <algorithm>

#include "plan/methods/methods.hpp"
#include "plan/partition_rows.hpp"
#include "plan/tiling.hpp"
#include "support/buckets.hpp"
#include "support/numbers.hpp"

namespace tilemul {

std::optional<Schedule> schedule_regrouped(const Problem& problem, const Target& target,
                                           const PlanOptions& options, int tiles) {
  const Frame frame = frame_of(problem);
  const Tiling tiling = choose_tiling(frame, target, problem.size, tiles);
  const Index row_bytes =
      tiling.vectors * (tiling.vector_path ? size_of(sum_type(frame.dtype)) : target.vector_bytes);
  const Index caches = ceil_div(frame.groups * frame.shape.cols * row_bytes, target.l2_bytes / 2);
  // The partitioner's time grows with the number of parts.
  constexpr Index kMostPartsPerTile = 64;
  const Index parts = tiles * std::clamp<Index>(ceil_div(caches, tiles), 1, kMostPartsPerTile);
  if (parts == 1 || partitioning_steps(frame.num_blocks, parts) > kMostPartitioningSteps) return {};

  const BlockLines lines = lines_of(problem);
  const Hypergraph graph = hypergraph_of_lines(frame, lines);
  const std::vector<int> part_of =
      options.partitioner(graph, {.parts = static_cast<int>(parts), .seed = options.seed});

  Buckets by_part = sort_into_buckets(frame.num_blocks, parts,
                                      [&](Index block) { return part_of[lines.output[block]]; });
  Schedule schedule{.tiles = tiles,
                    .grain = options.grain,
                    .order = std::move(by_part.items),
                    .boundaries = {0, problem.size}};
  for (Index part = 0; part < parts; ++part) {
    const Range blocks{by_part.starts[part], by_part.starts[part + 1]};
    if (blocks.size() > 0)
      schedule.tasks.push_back({blocks, {0, 1}, static_cast<int>(part * tiles / parts)});
  }
  const Index outputs = graph.num_vertices();
  for (Index line = 0; line < outputs; ++line) {
    const Index first = line;
    while (line < outputs && graph.vertex_weights[line] == 0) ++line;
    if (line > first)
      schedule.reductions.push_back(
          {{first, line}, {0, 1}, {}, static_cast<int>(first * tiles / outputs)});
  }
  return schedule;
}

}  // namespace tilemul
