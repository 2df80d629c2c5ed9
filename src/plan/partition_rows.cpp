#include "plan/partition_rows.hpp"

#include <bit>

#include "support/buckets.hpp"

namespace tilemul {

Index partitioning_steps(Index pins, Index parts) {
  return pins * static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(parts - 1)));
}

Hypergraph hypergraph_of_rows(const CanonicalProblem& form, const BlockCoordinates& blocks) {
  const Index inputs = form.groups * form.grid.cols;
  Buckets by_input = sort_into_buckets(form.num_blocks, inputs, [&](Index block) {
    return blocks.output[block] / form.grid.rows * form.grid.cols + blocks.input[block];
  });
  Hypergraph graph{std::vector<Index>(form.groups * form.grid.rows), std::vector<Index>(inputs, 1),
                   std::move(by_input.starts)};
  graph.pins.reserve(form.num_blocks);
  for (const Index block : by_input.items) {
    graph.pins.push_back(blocks.output[block]);
    ++graph.vertex_weights[blocks.output[block]];
  }
  return graph;
}

std::vector<int> partition_rows(const Pattern& pattern, const PartitionOptions& options,
                                const Partitioner& partitioner) {
  const Problem problem = resolved({.pattern = pattern, .size = 1});
  return partitioner(hypergraph_of_rows(canonical_form(problem), coordinates_of(problem)), options);
}

}  // namespace tilemul
