#include "plan/chip/slice.hpp"

#include <algorithm>
#include <numeric>

#include "support/numbers.hpp"
#include "support/progress.hpp"

namespace tilemul {

Lines::Lines(std::vector<std::int32_t> old_of_block)
    : of_block(std::move(old_of_block)), old_numbers(of_block) {
  if (!std::ranges::is_sorted(old_numbers)) {
    std::ranges::sort(old_numbers);
  }
  old_numbers.erase(std::unique(old_numbers.begin(), old_numbers.end()), old_numbers.end());
  for (std::int32_t& line : of_block) {
    note_progress(1);
    line = static_cast<std::int32_t>(std::ranges::lower_bound(old_numbers, line) -
                                     old_numbers.begin());
  }
  blocks = sort_into_buckets(std::ssize(of_block), count(), [&](Index i) { return of_block[i]; });
}

std::vector<Index> Lines::lengths() const {
  std::vector<Index> all(count());
  for (Index line = 0; line < count(); ++line) all[line] = std::ssize(blocks[line]);
  return all;
}

std::vector<Index> Slice::widths(Index count) const {
  std::vector<Index> all = even_boundaries(width, count, options.grain);
  std::adjacent_difference(all.begin(), all.end(), all.begin());
  all.erase(all.begin());
  return all;
}

std::string Slice::name_of(Part part) const {
  return (part == kRow) != space.form.by_columns ? "rows" : "columns";
}

void Cutting::share_out(Range run, Index piece, Range tiles,
                        std::span<const std::int32_t> line_of) {
  const auto is_within_line = [&](Index at) {
    return !line_of.empty() && at > run.begin && at < run.end &&
           line_of[order[at - 1]] == line_of[order[at]];
  };
  const Index parts = std::min(tiles.size(), run.size());
  for (Index part = 0; part < parts; ++part) {
    const Range own = even_part(run, part, parts);
    Range whole = own;
    while (whole.begin < own.end && is_within_line(whole.begin)) ++whole.begin;
    while (whole.end > whole.begin && is_within_line(whole.end)) --whole.end;
    for (const Range blocks : {Range{own.begin, whole.begin}, whole, Range{whole.end, own.end}}) {
      if (blocks.size() == 0) continue;
      tasks.push_back({blocks, {piece, piece + 1}, static_cast<int>(tiles.begin + part)});
    }
  }
}

Hypergraph line_graph(const Lines& vertices, const Lines& nets) {
  Hypergraph graph{vertices.lengths(), std::vector<Index>(nets.count(), 1), nets.blocks.starts};
  graph.pins.reserve(nets.of_block.size());
  for (const Index block : nets.blocks.items) graph.pins.push_back(vertices.of_block[block]);
  return graph;
}

}  // namespace tilemul
