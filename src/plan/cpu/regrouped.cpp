#include <algorithm>

#include "cpu/model/tiling.hpp"
#include "plan/cpu/methods.hpp"
#include "plan/partition_rows.hpp"
#include "support/buckets.hpp"
#include "support/numbers.hpp"

namespace tilemul {

std::optional<Schedule> schedule_regrouped(const Problem& problem, const Target& target,
                                           const PlanOptions& options, int tiles) {
  const CanonicalProblem form = canonical_form(problem);
  const cpu::Tiling tiling = cpu::choose_tiling(form, target, problem.size, tiles);
  const Index row_bytes =
      tiling.vectors * (tiling.by_column() ? size_of(sum_type(form.dtype)) : target.vector_bytes);
  const Index caches = ceil_div(form.groups * form.shape.cols * row_bytes, target.l2_bytes / 2);
  // The partitioner's time grows with the number of parts.
  constexpr Index kMostPartsPerTile = 64;
  const Index parts = tiles * std::clamp<Index>(ceil_div(caches, tiles), 1, kMostPartsPerTile);
  if (parts == 1 || partitioning_steps(form.num_blocks, parts) > kMostPartitioningSteps) return {};

  const BlockCoordinates rows = coordinates_of(problem);
  const Hypergraph graph = hypergraph_of_rows(form, rows);
  const std::vector<int> part_of =
      options.partitioner(graph, {.parts = static_cast<int>(parts), .seed = options.seed});

  Buckets by_part = sort_into_buckets(form.num_blocks, parts,
                                      [&](Index block) { return part_of[rows.output[block]]; });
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
  for (Index row = 0; row < outputs; ++row) {
    const Index first = row;
    while (row < outputs && graph.vertex_weights[row] == 0) ++row;
    if (row > first)
      schedule.reductions.push_back(
          {{first, row}, {0, 1}, {}, static_cast<int>(first * tiles / outputs)});
  }
  return schedule;
}

}  // namespace tilemul
