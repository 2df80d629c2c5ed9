
#include <cmath>
#include <utility>

#include "plan/cost.hpp"
#include "support/buckets.hpp"
#include "support/numbers.hpp"

namespace tilemul {
namespace {

class ReportBuilder {
 public:
  ReportBuilder(const Space& space, const Target& target, const Schedule& schedule,
                std::span<const int> homes)
      : space_(space),
        schedule_(schedule),
        homes_(homes),
        rates_(space, target),
        data_(space, schedule),
        report_{.tiles = std::max(target.tiles, schedule.tiles), .passes = schedule.passes},
        tile_passes_(report_.tiles),
        last_reader_(data_.count(), -1) {
    report_.per_tile.resize(report_.tiles);
  }

  Report run() {
    add_residents();
    for (const Task& task : schedule_.tasks) {
      if (task.sink != Sink::partial) continue;
      const Index outputs =
          std::ssize(data_.writes(task)) / (space_.sampled ? 1 : task.pieces.size());
      maker_.insert(maker_.end(), outputs, task.tile);
    }
    const std::vector<Task>& tasks = schedule_.tasks;
    const std::vector<Reduction>& reductions = schedule_.reductions;
    const Buckets by_tile = sort_into_buckets(std::ssize(tasks), schedule_.tiles,
                                              [&](Index i) { return tasks[i].tile; });
    const Buckets by_pass = sort_into_buckets(
        std::ssize(tasks), schedule_.passes, [&](Index i) { return tasks[by_tile.items[i]].pass; });
    const Buckets sums_by_pass = sort_into_buckets(std::ssize(reductions), schedule_.passes,
                                                   [&](Index i) { return reductions[i].pass; });
    double cycles = 0;
    for (int pass = 0; pass < schedule_.passes; ++pass) {
      for (const Index i : by_pass[pass]) add_task(tasks[by_tile.items[i]]);
      for (const Index i : sums_by_pass[pass]) add_reduction(reductions[i]);
      cycles += end_pass();
    }
    report_.estimated_seconds = rates_.seconds(cycles);
    add_carries();
    summarise();
    return std::move(report_);
  }

 private:
  // One tile in one pass.
  struct TilePass {
    bool is_active = false;
    Index partials = 0;
    std::array<Index, 2> copies{};
    Index partial_copies = 0;
    double multiply_cycles = 0;
    double reduce_cycles = 0;
  };

  TilePass& pass_of(int tile) {
    if (!std::exchange(tile_passes_[tile].is_active, true)) active_.push_back(tile);
    return tile_passes_[tile];
  }

  void add_residents() {
    constexpr std::array kBlocks{&TileReport::lhs_blocks, &TileReport::rhs_blocks,
                                 &TileReport::out_blocks};
    constexpr std::array kBytes{&TileReport::lhs, &TileReport::rhs, &TileReport::out};
    for (Index datum = 0; datum < data_.count(); ++datum) {
      TileReport& tile = report_.per_tile[homes_[datum]];
      ++(tile.*kBlocks[data_.operand_of(datum)]);
      tile.*kBytes[data_.operand_of(datum)] += data_.bytes(datum);
    }
  }

  void add_task(const Task& task) {
    TilePass& pass = pass_of(task.tile);
    const Index reader = Index{task.pass} * schedule_.tiles + task.tile;
    for (const Index datum : data_.reads(task)) {
      if (homes_[datum] != task.tile && std::exchange(last_reader_[datum], reader) != reader) {
        pass.copies[data_.operand_of(datum)] += data_.bytes(datum);
      }
    }
    Index stored = 0;
    for (const Index datum : data_.writes(task)) {
      stored += task.sink == Sink::partial ? data_.partial_bytes(datum) : data_.bytes(datum);
    }
    if (task.sink == Sink::partial) pass.partials += stored;
    const auto run = std::span(schedule_.order).subspan(task.blocks.begin, task.blocks.size());
    const Index computed =
        std::ranges::count_if(run, [&](Index block) { return space_.is_computed(block); });
    pass.multiply_cycles += rates_.multiply(computed, data_.width(task.pieces), stored);
    TileReport& tile = report_.per_tile[task.tile];
    tile.work += task.blocks.size() * space_.form.block.area() * data_.width(task.pieces);
    ++tile.tasks;
    has_adds_ = has_adds_ || task.sink == Sink::add;
  }

  void add_reduction(const Reduction& reduction) {
    TilePass& pass = pass_of(reduction.tile);
    const Index width = data_.width(reduction.pieces);
    const Index each = space_.partial_bytes(width);
    const Index sources = reduction.sources.size();
    for (Index at = reduction.sources.begin; at < reduction.sources.end; ++at) {
      if (maker_[schedule_.sources[at]] != reduction.tile) pass.partial_copies += each;
    }
    pass.reduce_cycles += rates_.reduce(
        sources * each + reduction.outputs.size() * space_.bytes(space_.operands[2], width));
    has_adds_ = has_adds_ || reduction.sink == Sink::add;
    if (sources == 0) return;
    report_.fewest_partials =
        report_.most_partials == 0 ? sources : std::min(report_.fewest_partials, sources);
    report_.most_partials = std::max(report_.most_partials, sources);
  }

  // Returns the pass's cycles.
  double end_pass() {
    std::ranges::sort(active_);
    TilePass slowest;
    std::array<Index, 2> on_bus{};
    std::array<Index, 2> on_busiest{};
    int bus = -1;
    double all_cycles = 0;
    for (const int number : active_) {
      const TilePass pass = std::exchange(tile_passes_[number], {});
      const std::array received{pass.copies[0] + pass.copies[1], pass.partial_copies};
      if (std::exchange(bus, number / rates_.bus_tiles()) != number / rates_.bus_tiles())
        on_bus = {};
      for (int phase = 0; phase < 2; ++phase) {
        on_busiest[phase] = std::max(on_busiest[phase], on_bus[phase] += received[phase]);
        report_.exchange_bytes += received[phase];
      }
      slowest.multiply_cycles = std::max(slowest.multiply_cycles, pass.multiply_cycles);
      all_cycles += pass.multiply_cycles;
      slowest.reduce_cycles = std::max(slowest.reduce_cycles, pass.reduce_cycles);

      TileReport tile = report_.per_tile[number];
      tile.partials = pass.partials;
      tile.lhs_copies = pass.copies[0];
      tile.rhs_copies = pass.copies[1];
      tile.partial_copies = pass.partial_copies;
      if (tile.peak_bytes() > report_.per_tile[number].peak_bytes())
        report_.per_tile[number] = tile;
    }
    active_.clear();
    slowest.multiply_cycles =
        std::max(slowest.multiply_cycles / rates_.spread(), all_cycles / rates_.tiles_at_once());
    const auto exchange = [&](Index bytes) {
      return bytes == 0 ? 0 : rates_.exchange(real(bytes) / rates_.bus_tiles());
    };
    return exchange(on_busiest[0]) + slowest.multiply_cycles + exchange(on_busiest[1]) +
           slowest.reduce_cycles;
  }

  // An output that several passes add to is kept in the sum's type until the last.
  void add_carries() {
    const DType out = *space_.problem.out_dtype;
    const DType sum = sum_type(space_.problem.dtype);
    if (!has_adds_ || size_of(out) >= size_of(sum)) return;
    for (TileReport& tile : report_.per_tile)
      tile.partials += tile.out / size_of(out) * size_of(sum);
  }

  void summarise() {
    const std::vector<TileReport>& tiles = report_.per_tile;
    Report::Spread& work = report_.work;
    work.least = tiles.front().work;
    Index total = 0;
    for (int number = 0; number < report_.tiles; ++number) {
      const TileReport& tile = tiles[number];
      report_.idle_tiles += tile.tasks == 0 ? 1 : 0;
      work.least = std::min(work.least, tile.work);
      work.most = std::max(work.most, tile.work);
      total += tile.work;
      if (tile.peak_bytes() > tiles[report_.fullest_tile].peak_bytes())
        report_.fullest_tile = number;
      if (tile.peak_bytes() < tiles[report_.emptiest_tile].peak_bytes())
        report_.emptiest_tile = number;
    }
    work.mean = real(total) / report_.tiles;
    double squares = 0;
    for (const TileReport& tile : tiles) squares += std::pow(real(tile.work) - work.mean, 2);
    work.deviation = std::sqrt(squares / report_.tiles);
    report_.imbalance = total == 0 ? 1 : real(work.most) / work.mean;
    report_.peak_tile_bytes = tiles[report_.fullest_tile].peak_bytes();
  }

  const Space& space_;
  const Schedule& schedule_;
  std::span<const int> homes_;
  Rates rates_;
  DataMap data_;
  Report report_;
  std::vector<TilePass> tile_passes_;
  std::vector<int> active_;
  // For each datum, the last pass and tile that got a copy; for each partial, its tile.
  std::vector<Index> last_reader_;
  std::vector<int> maker_;
  bool has_adds_ = false;
};

}  // namespace

Report account_for(const Space& space, const Target& target, const Schedule& schedule,
                   std::span<const int> homes) {
  return ReportBuilder(space, target, schedule, homes).run();
}

}  // namespace tilemul
