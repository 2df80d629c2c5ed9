#include "plan/partition_rows.hpp"

#include <bit>

#include "support/buckets.hpp"

namespace tilemul {

Index partitioning_steps(Index pins, Index parts) {
  return pins * static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(parts - 1)));
}

Hypergraph hypergraph_of_lines(const Frame& frame, const BlockLines& lines) {
  const Index inputs = frame.groups * frame.grid.cols;
  Buckets by_input = sort_into_buckets(frame.num_blocks, inputs, [&](Index block) {
    return lines.output[block] / frame.grid.rows * frame.grid.cols + lines.input[block];
  });
  Hypergraph graph{std::vector<Index>(frame.groups * frame.grid.rows),
                   std::vector<Index>(inputs, 1), std::move(by_input.starts)};
  graph.pins.reserve(frame.num_blocks);
  for (const Index block : by_input.items) {
    graph.pins.push_back(lines.output[block]);
    ++graph.vertex_weights[lines.output[block]];
  }
  return graph;
}

std::vector<int> partition_rows(const Pattern& pattern, const PartitionOptions& options,
                                const Partitioner& partitioner) {
  const Problem problem = resolved({.pattern = pattern, .size = 1});
  return partitioner(hypergraph_of_lines(frame_of(problem), lines_of(problem)), options);
}

}  // namespace tilemul
