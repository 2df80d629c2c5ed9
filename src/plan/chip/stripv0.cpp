#include <algorithm>

#include "partition/balance.hpp"
#include "plan/chip/methods.hpp"
#include "plan/chip/teams.hpp"

namespace tilemul {
namespace {

// Whole lines of one side, in as many parts as a team has tiles.
struct Cut {
  Part side;
  Buckets lines;
  double score;
};

Cut cut_along(const Slice& slice, Part side, Index parts) {
  const Hypergraph graph = line_graph(slice.lines(side), slice.lines(side == kRow ? kCol : kRow));
  const std::vector<int> part_of = slice.options.partitioner(
      graph, {static_cast<int>(parts), kMethodTolerance, slice.options.seed});
  return {side, sort_into_buckets(graph.num_vertices(), parts, [&](Index i) { return part_of[i]; }),
          score_of(part_weights(graph.vertex_weights, part_of, parts))};
}

}  // namespace

Cutting cut_stripv0(const Slice& slice) {
  const Teams teams(slice, std::max(slice.rows.count(), slice.cols.count()));
  // A tie goes to the output lines of S·D, which need no reduction.
  Cut cut = cut_along(slice, slice.space.sampled ? kCol : kRow, teams.size);
  Cut other = cut_along(slice, slice.space.sampled ? kRow : kCol, teams.size);
  if (other.score < cut.score) std::swap(cut, other);

  Cutting cutting{.pieces = teams.count(), .details = teams.details(cut.score)};
  cutting.details["split_factor"] = Index{1};
  cutting.details["strips"] = slice.name_of(cut.side);
  cutting.details["other_score"] = other.score;

  const Lines& lines = slice.lines(cut.side);
  append_lines(cutting, lines, cut.lines.items);
  std::vector<Index> lengths;
  std::vector<Index> starts{0};
  for (const Index line : cut.lines.items) {
    lengths.push_back(std::ssize(lines.blocks[line]));
    starts.push_back(starts.back() + lengths.back());
  }
  // A team with a spare tile cuts the same sequence of lines once more.
  const std::vector<Index> with_spare = cut_into_runs(lengths, teams.size + 1);
  for (Index team = 0; team < teams.count(); ++team) {
    const Range tiles = teams.tiles[team];
    const std::vector<Index>& cuts = tiles.size() > teams.size ? with_spare : cut.lines.starts;
    for (Index i = 0; i < tiles.size(); ++i) {
      const Index tile = tiles.begin + i;
      cutting.share_out({starts[cuts[i]], starts[cuts[i + 1]]}, team, {tile, tile + 1});
    }
  }
  return cutting;
}

}  // namespace tilemul
