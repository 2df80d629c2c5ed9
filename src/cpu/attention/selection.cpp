// Chooses key blocks by scoring sample queries, the *probes*. The probes of several block rows and
// heads fill one tile, which attention's own kernels score against one key block at a time.

#include "cpu/attention/scorer.hpp"

namespace tilemul::cpu {
namespace {

struct ProbeTile {
  QueryTile tile;
  Range block_rows;
};

std::vector<ProbeTile> cut_probes(const SelectionCall& call) {
  const SelectionRule& rule = call.rule;
  const Index per_row = ceil_div(rule.block.rows, rule.probe_stride);
  // A tile with more heads has fewer block rows, and so computes less above the diagonal.
  const Index sharing = call.probes.heads / call.probes.key_heads;
  Index heads = std::min(sharing, kMostTileRows / per_row);
  while (sharing % heads != 0) --heads;
  const Index together = kMostTileRows / per_row / heads;
  std::vector<ProbeTile> tiles;
  for (Index number = 0; number < std::ssize(call.sequences); ++number) {
    const Sequence& sequence = call.sequences[number];
    for (Index head = 0; head < call.probes.heads; head += heads) {
      for (Index end = rule.block_rows(); end > 0; end -= together) {
        const Range rows{std::max<Index>(end - together, 0), end};
        const RowChoice last = rule.choice(sequence, end - 1);
        const Range probes{rule.probes_before(rows.begin * rule.block.rows), last.probes.end};
        const Index keys_end = std::min(sequence.keys.end, last.seen.end * rule.block.cols);
        tiles.push_back({{number,
                          {head, head + heads},
                          probes,
                          {std::min(sequence.keys.begin, keys_end), keys_end}},
                         rows});
      }
    }
  }
  return tiles;
}

template <class Engine>
class Selector {
 public:
  using T = typename Engine::Sum;

  Selector(const SelectionCall& call, const HostCall& probes, const Algebra<T>& algebra,
           Arena<T>& arena)
      : call_(call),
        probes_(probes),
        algebra_(algebra),
        columns_(ceil_div(probes.keys, call.rule.block.cols)),
        scorer_(probes, false, algebra, arena),
        maxima_(arena.take(columns_, kMostTileRows)),
        totals_(arena.take(columns_, kMostTileRows)),
        shares_(arena.take(columns_)),
        ranked_(arena.take(columns_)) {}

  void run(const ProbeTile& item) {
    const QueryTile& tile = item.tile;
    weigh_blocks(item);
    tile.for_each_head([&](Index head, Index first_lane) {
      for (Index row = item.block_rows.begin; row < item.block_rows.end; ++row) {
        const RowChoice choice = call_.rule.choice(call_.sequences[tile.sequence], row);
        find_shares(choice, first_lane - tile.queries.begin);
        const Index list = (tile.sequence * probes_.heads + head) * call_.rule.block_rows() + row;
        choose(choice, call_.lists + list * call_.length);
      }
    });
  }

 private:
  using PerProbe = std::array<T, kMostTileRows>;

  // Leaves each block's weight for each probe in `maxima_`, up to a factor for each probe.
  void weigh_blocks(const ProbeTile& item) {
    const QueryTile& tile = item.tile;
    if (tile.keys.size() == 0) return;
    const Index width = call_.rule.block.cols;
    const Range columns{tile.keys.begin / width, ceil_div(tile.keys.end, width)};
    alignas(kCacheLine) PerProbe factors;
    scorer_.start(tile, false);
    for (Index column = columns.begin; column < columns.end; ++column) {
      std::fill_n(&maxima_(column, 0), kMostTileRows, kHidden<T>);
      std::fill_n(&totals_(column, 0), kMostTileRows, T{0});
      const Range keys{std::max(column * width, tile.keys.begin),
                       std::min((column + 1) * width, tile.keys.end)};
      for_each_chunk(
          probes_, {tile.sequence, tile.heads, tile.queries, keys}, [&](const Chunk& chunk) {
            scorer_.score(chunk, false);
            scorer_.absorb(chunk, &maxima_(column, 0), &totals_(column, 0), factors.data());
          });
    }
    hide_later_blocks(item, columns.end);
    alignas(kCacheLine) PerProbe most;
    alignas(kCacheLine) PerProbe unused{};
    most.fill(kHidden<T>);
    const Panel panel = algebra_.panel(maxima_.at(columns.begin, 0), {columns.size(), tile.rows()});
    algebra_.primitives().softmax.absorb_columns(
        {panel.data, panel.rows, bytes_at(most.data()), bytes_at(unused.data()),
         bytes_at(factors.data()), panel.stride, panel.vectors, scorer_.pending_scale()});
    algebra_.primitives().softmax.chain(panel, bytes_at(&totals_(columns.begin, 0)));
  }

  void hide_later_blocks(const ProbeTile& item, Index end) const {
    const QueryTile& tile = item.tile;
    for (Index row = item.block_rows.begin; row < item.block_rows.end; ++row) {
      const RowChoice choice = call_.rule.choice(call_.sequences[tile.sequence], row);
      tile.for_each_head([&](Index /*head*/, Index first_lane) {
        const Index lane = first_lane + choice.probes.begin - tile.queries.begin;
        for (Index column = choice.seen.end; column < end; ++column)
          std::fill_n(&maxima_(column, lane), choice.probes.size(), kHidden<T>);
      });
    }
  }

  void find_shares(const RowChoice& choice, Index lane_of_probe_zero) const {
    const auto [begin, end] = choice.seen;
    std::fill(shares_ + begin, shares_ + end, T{0});
    for (Index probe = choice.probes.begin; probe < choice.probes.end; ++probe) {
      const Strided<T> weights = maxima_.at(0, lane_of_probe_zero + probe);
      T total = 0;
      for (Index column = begin; column < end; ++column)
        total += std::isnan(weights(column, 0)) ? 0 : weights(column, 0);
      const T factor = total == 0 ? 0 : 1 / (total * static_cast<T>(choice.probes.size()));
      for (Index column = begin; column < end; ++column)
        shares_[column] += weights(column, 0) * factor;
    }
    for (Index column = begin; column < end; ++column)
      shares_[column] = choice.rank(column, shares_[column]);
  }

  void choose(const RowChoice& choice, std::int32_t* list) const {
    const auto [begin, end] = choice.seen;
    const auto threshold = static_cast<T>(call_.rule.threshold);
    Index reaching = 0;
    for (Index column = begin; column < end; ++column) {
      ranked_[reaching] = shares_[column];
      reaching += shares_[column] >= threshold ? 1 : 0;
    }
    const Index count = std::min({choice.count, call_.length, reaching});
    if (count > 0) {
      std::nth_element(ranked_, ranked_ + count - 1, ranked_ + reaching, std::greater{});
      const T least = ranked_[count - 1];
      Index ties = std::count(ranked_, ranked_ + count, least);
      // Ties go to the later blocks.
      for (Index column = end - 1, left = count; left > 0; --column) {
        list[left - 1] = static_cast<std::int32_t>(column);
        left -= shares_[column] > least || (shares_[column] == least && ties-- > 0) ? 1 : 0;
      }
    }
    std::fill(list + count, list + call_.length, -1);
  }

  const SelectionCall& call_;
  const HostCall& probes_;
  const Algebra<T>& algebra_;
  Index columns_;
  Scorer<Engine> scorer_;
  // A row for each key block, and a lane for each probe.
  Strided<T> maxima_;
  Strided<T> totals_;
  T* shares_;
  T* ranked_;
};

}  // namespace

void run_selection(const SelectionCall& call, const Target& target, const Context& context) {
  const HostCall probes(call.probes);
  const std::vector<ProbeTile> items = cut_probes(call);
  double cycles = 0;
  for (const ProbeTile& item : items) cycles += cycles_of(probes, {&item.tile, 1}, 2, target);
  const Team team(cycles, target, context);
  with_engine(probes, true, target, [&]<class Engine>(Engine) {
    using T = typename Engine::Sum;
    const Algebra<T> algebra(target, Engine::kTakesPairs);
    const auto make = [&](Arena<T>& arena) {
      return Selector<Engine>(call, probes, algebra, arena);
    };
    const Workspace workspace(workspace_layout_of<T>(make), team.size(), 1, context);
    share_out<T>(std::ssize(items), team, workspace, make,
                 [&](Selector<Engine>& worker, Index item) { worker.run(items[item]); });
  });
}

}  // namespace tilemul::cpu
