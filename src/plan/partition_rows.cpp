#include "plan/slice.hpp"

namespace tilemul {

std::vector<int> partition_rows(const Pattern& pattern, const PartitionOptions& options,
                                const Partitioner& partitioner) {
  const Problem problem = resolved({.pattern = pattern, .size = 1});
  const Space space(problem);
  // Unlike a slice's, these vertices include the empty rows.
  Buckets by_column = sort_into_buckets(pattern.num_blocks(), space.counts[kCol],
                                        [&](Index block) { return space.cols[block]; });
  Hypergraph graph{std::vector<Index>(space.counts[kRow]),
                   std::vector<Index>(space.counts[kCol], 1), std::move(by_column.starts)};
  graph.pins.reserve(by_column.items.size());
  for (const Index block : by_column.items) {
    graph.pins.push_back(space.rows[block]);
    ++graph.vertex_weights[space.rows[block]];
  }
  return partitioner(graph, options);
}

}  // namespace tilemul
