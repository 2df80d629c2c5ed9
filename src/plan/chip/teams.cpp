#include "plan/chip/teams.hpp"

#include <algorithm>

#include "partition/balance.hpp"
#include "support/numbers.hpp"

namespace tilemul {
namespace {

// The widest pieces get the spare tiles.
std::vector<Index> team_sizes(const std::vector<Index>& widths, Index tiles) {
  const Index teams = std::ssize(widths);
  std::vector<Index> by_width = identity_order(teams);
  std::ranges::stable_sort(by_width, [&](Index a, Index b) { return widths[a] > widths[b]; });
  std::vector<Index> sizes(teams, tiles / teams);
  for (Index i = 0; i < tiles % teams; ++i) ++sizes[by_width[i]];
  return sizes;
}

Index best_count(const Slice& slice, Index items) {
  const Index most = std::min<Index>(slice.most_pieces, slice.target.tiles);
  std::vector<std::pair<Index, double>> times;
  double least = 0;
  // Every number up to a few hundred, and ever fewer beyond.
  for (Index teams = most; teams > 0; teams -= 1 + teams / 256) {
    const std::vector<Index> widths = slice.widths(teams);
    const std::vector<Index> sizes = team_sizes(widths, slice.target.tiles);
    double time = 0;
    for (Index team = 0; team < teams; ++team) {
      time = std::max(time, real(widths[team]) * real(ceil_div(items, sizes[team])));
    }
    least = times.empty() ? time : std::min(least, time);
    times.emplace_back(teams, time);
  }
  return std::ranges::find_if(
             times, [&](const auto& candidate) { return candidate.second <= 1.05 * least; })
      ->first;
}

}  // namespace

Teams::Teams(const Slice& slice, Index items) {
  const Index teams = slice.pieces ? *slice.pieces : best_count(slice, items);
  size = slice.target.tiles / teams;
  Index first = 0;
  for (const Index members : team_sizes(slice.widths(teams), slice.target.tiles)) {
    tiles.push_back({first, first + members});
    first += members;
  }
}

Details Teams::details(double score) const {
  return {{"teams", count()}, {"team_tiles", size}, {"score", score}};
}

double score_of(std::span<const Index> loads) {
  const Index empty = std::ranges::count(loads, 0);
  const double mean = real(sum_of(loads)) / real(std::ssize(loads) - empty);
  double worst = 1;
  for (const Index load : loads) {
    if (load > 0) worst = std::max({worst, real(load) / mean, mean / real(load)});
  }
  return worst + real(empty);
}

Range append_lines(Cutting& cutting, const Lines& lines, std::span<const Index> which) {
  const Index first = std::ssize(cutting.order);
  for (const Index line : which) {
    cutting.order.insert(cutting.order.end(), lines.blocks[line].begin(), lines.blocks[line].end());
  }
  return {first, std::ssize(cutting.order)};
}

}  // namespace tilemul
