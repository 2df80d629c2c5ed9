// The methods strip and stripv0: each piece has a team of tiles, and all teams use one order.

#include <algorithm>
#include <cmath>
#include <utility>

#include "partition/balance.hpp"
#include "plan/chip/methods.hpp"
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
  // Tries every number of teams up to a few hundred, and ever fewer beyond that.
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

struct Teams {
  // Makes as many teams as possible while the slowest stays within 5% of the best choice. A team's
  // work comes in `items` indivisible parts.
  Teams(const Slice& slice, Index items) {
    const Index teams = slice.pieces ? *slice.pieces : best_count(slice, items);
    size = slice.target.tiles / teams;
    Index first = 0;
    for (const Index members : team_sizes(slice.widths(teams), slice.target.tiles)) {
      tiles.push_back({first, first + members});
      first += members;
    }
  }

  [[nodiscard]] Index count() const { return std::ssize(tiles); }
  [[nodiscard]] Details details(double score) const {
    return {{"teams", count()}, {"team_tiles", size}, {"score", score}};
  }

  // The tiles of each team: `size`, or one more, so that none is left over.
  std::vector<Range> tiles;
  Index size;
};

// The worst load/mean or mean/load among the non-zero loads, plus the number of zero loads.
double score_of(std::span<const Index> loads) {
  const Index empty = std::ranges::count(loads, 0);
  const double mean = real(sum_of(loads)) / real(std::ssize(loads) - empty);
  double worst = 1;
  for (const Index load : loads) {
    if (load > 0) worst = std::max({worst, real(load) / mean, mean / real(load)});
  }
  return worst + real(empty);
}

// Appends the blocks of some lines to the order, and returns their run.
Range append_lines(Cutting& cutting, const Lines& lines, std::span<const Index> which) {
  const Index first = std::ssize(cutting.order);
  for (const Index line : which) {
    cutting.order.insert(cutting.order.end(), lines.blocks[line].begin(), lines.blocks[line].end());
  }
  return {first, std::ssize(cutting.order)};
}

// The plan of one team, on tiles numbered from 0. A strip is an output line of S·D, or a block
// column of a sampled product.
class TeamPlanner {
 public:
  TeamPlanner(const Slice& slice, Index tiles)
      : slice_(slice),
        strips_(slice.lines(slice.space.sampled ? kCol : kRow)),
        lengths_(strips_.lengths()),
        tiles_(tiles),
        split_factor_(std::clamp<Index>(2 * tiles / strips_.count(), 1, tiles)) {}

  [[nodiscard]] Index split_factor() const { return split_factor_; }
  // Cutting a strip makes partials only where it is an output.
  [[nodiscard]] std::span<const std::int32_t> output_lines() const {
    return slice_.space.sampled ? std::span<const std::int32_t>() : strips_.of_block;
  }

  [[nodiscard]] Cutting cut() const {
    const std::vector<int> part_of = group_strips();
    const Index parts = std::ranges::max(part_of) + 1;
    const Buckets members =
        sort_into_buckets(strips_.count(), parts, [&](Index strip) { return part_of[strip]; });
    const std::vector<Index> seats = apportion(part_weights(lengths_, part_of, parts), tiles_);
    Cutting cutting;
    for (Index part = 0, first = 0; part < parts; first += seats[part++]) {
      if (seats[part] > 0) cut_part(cutting, members[part], {first, first + seats[part]});
    }
    return cutting;
  }

 private:
  // Groups the strips into parts of about `split_factor_` tiles. A strip that is too long for such
  // a part becomes its own part, and gets as many tiles as it needs.
  [[nodiscard]] std::vector<int> group_strips() const {
    const double per_tile = real(slice_.num_blocks()) / real(tiles_);
    const double too_long = per_tile * real(split_factor_) * (1 + kMethodTolerance);
    std::vector<int> part_of(strips_.count());
    std::vector<std::int32_t> short_strips;
    std::vector<std::int32_t> crossings;
    const Lines& across = slice_.lines(slice_.space.sampled ? kRow : kCol);
    int long_strips = 0;
    Index tiles_left = tiles_;
    for (std::int32_t strip = 0; strip < strips_.count(); ++strip) {
      const auto seats = static_cast<Index>(std::ceil(real(lengths_[strip]) / per_tile - 0.25));
      if (real(lengths_[strip]) > too_long && seats > 1 && seats < tiles_left) {
        part_of[strip] = long_strips++;
        tiles_left -= seats;
        continue;
      }
      for (const Index block : strips_.blocks[strip]) {
        short_strips.push_back(strip);
        crossings.push_back(across.of_block[block]);
      }
    }
    if (short_strips.empty()) return part_of;
    const Lines vertices(std::move(short_strips));
    const Index parts = std::clamp<Index>(tiles_left / split_factor_, 1, vertices.count());
    const std::vector<int> found = slice_.options.partitioner(
        line_graph(vertices, Lines(std::move(crossings))),
        {static_cast<int>(parts), kMethodTolerance, slice_.options.seed});
    for (Index i = 0; i < vertices.count(); ++i) {
      part_of[vertices.old_numbers[i]] = long_strips + found[i];
    }
    return part_of;
  }

  void cut_part(Cutting& cutting, std::span<const Index> strips, Range tiles) const {
    std::vector<Index> lengths;
    for (const Index strip : strips) lengths.push_back(lengths_[strip]);
    const PartitionOptions among_tiles{static_cast<int>(tiles.size()), kMethodTolerance};
    const std::vector<int> tile_of = deal_heaviest_first(lengths, among_tiles.parts);
    const std::vector<Index> loads = part_weights(lengths, tile_of, tiles.size());
    if (std::ranges::max(loads) > weight_limit(sum_of(loads), among_tiles)) {
      return cutting.share_out(append_lines(cutting, strips_, strips), 0, tiles, output_lines());
    }
    Buckets dealt =
        sort_into_buckets(std::ssize(strips), tiles.size(), [&](Index i) { return tile_of[i]; });
    for (Index& strip : dealt.items) strip = strips[strip];
    for (Index i = 0; i < tiles.size(); ++i) {
      const Index tile = tiles.begin + i;
      cutting.share_out(append_lines(cutting, strips_, dealt[i]), 0, {tile, tile + 1});
    }
  }

  const Slice& slice_;
  const Lines& strips_;
  std::vector<Index> lengths_;
  Index tiles_;
  Index split_factor_;
};

// Whole rows or whole columns, grouped into one part for each tile of a team.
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

Cutting cut_strip(const Slice& slice) {
  const Teams teams(slice, slice.num_blocks());
  const TeamPlanner planner(slice, teams.size);
  Cutting cutting = planner.cut();
  const std::vector<Task> team_tasks = std::exchange(cutting.tasks, {});
  cutting.pieces = teams.count();
  for (Index team = 0; team < teams.count(); ++team) {
    const Range tiles = teams.tiles[team];
    if (tiles.size() > teams.size) {
      cutting.share_out({0, slice.num_blocks()}, team, tiles, planner.output_lines());
      continue;
    }
    for (const Task& task : team_tasks) {
      cutting.tasks.push_back(
          {task.blocks, {team, team + 1}, static_cast<int>(tiles.begin + task.tile)});
    }
  }
  std::vector<Index> loads(teams.size);
  for (const Task& task : team_tasks) loads[task.tile] += task.blocks.size();
  cutting.details = teams.details(score_of(loads));
  cutting.details["split_factor"] = planner.split_factor();
  cutting.details["strips"] = slice.name_of(slice.space.sampled ? kCol : kRow);
  return cutting;
}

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
  // A team with a spare tile cuts the same sequence of lines into one more run.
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
