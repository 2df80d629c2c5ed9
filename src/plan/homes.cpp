#include "plan/homes.hpp"

#include <algorithm>
#include <queue>
#include <utility>

#include "support/buckets.hpp"
#include "support/numbers.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

// Bytes on each tile. They only grow, so the heap can be updated lazily, in lightest().
class Loads {
 public:
  explicit Loads(int tiles) : bytes_(tiles) {
    for (int tile = 0; tile < tiles; ++tile) heap_.emplace(0, tile);
  }

  Index& operator[](int tile) { return bytes_[tile]; }

  int lightest() {
    while (heap_.top().first != bytes_[heap_.top().second]) {
      const int tile = heap_.top().second;
      heap_.pop();
      heap_.emplace(bytes_[tile], tile);
    }
    return heap_.top().second;
  }

 private:
  using Entry = std::pair<Index, int>;
  std::vector<Index> bytes_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> heap_;
};

class Placer {
 public:
  Placer(const Space& space, const Schedule& schedule, std::vector<int> homes)
      : schedule_(schedule),
        data_(space, schedule),
        homes_(std::move(homes)),
        resident_(schedule.tiles),
        reducing_(schedule.tiles),
        incoming_(schedule.tiles),
        fair_share_(space.total_bytes() / schedule.tiles * 11 / 10) {
    homes_.resize(data_.count(), kNoHome);
    for (Index datum = 0; datum < data_.count(); ++datum) {
      if (homes_[datum] != kNoHome) settle(datum, homes_[datum]);
    }
  }

  std::vector<int> run(Homing homing) {
    list_uses();
    for (const Reduction& reduction : schedule_.reductions) pin_outputs(reduction);
    for (Index datum = data_.outputs().begin; datum < data_.outputs().end; ++datum) {
      if (is_waiting(datum)) place_output(datum, homing == Homing::burdened);
    }
    // With one pass, a reader needs room for an input wherever its home is. With several, copies
    // come and go but homes stay, so only spreading the homes evenly lowers the peak.
    if (schedule_.passes > 1) homing = Homing::lightest;
    if (homing == Homing::neediest) adopt_inputs();
    for (Index datum = 0; datum < data_.outputs().begin; ++datum) {
      if (is_waiting(datum)) place_input(datum, homing == Homing::burdened);
    }
    place_unused();
    return std::move(homes_);
  }

 private:
  struct Use {
    Index datum;
    int tile;
  };

  [[nodiscard]] bool is_waiting(Index datum) const {
    return homes_[datum] == kNoHome && !uses_of_[datum].empty();
  }

  void settle(Index datum, int tile) {
    note_progress(1);
    homes_[datum] = tile;
    resident_[tile] += data_.bytes(datum);
    reducing_[tile] += data_.bytes(datum);
  }

  // Lists, tile after tile, each input that the tile reads (once) and each partial that it makes.
  void list_uses() {
    const std::vector<Task>& tasks = schedule_.tasks;
    const Buckets by_tile = sort_into_buckets(std::ssize(tasks), schedule_.tiles,
                                              [&](Index i) { return tasks[i].tile; });
    std::vector<int> last_reader(data_.outputs().begin, -1);
    for (const Index number : by_tile.items) {
      const Task& task = tasks[number];
      for (const Index datum : data_.reads(task)) {
        if (std::exchange(last_reader[datum], task.tile) == task.tile) continue;
        uses_.push_back({datum, task.tile});
        if (homes_[datum] != task.tile) incoming_[task.tile] += data_.bytes(datum);
      }
      for (const Index datum : data_.writes(task)) {
        if (task.sink == Sink::partial) {
          uses_.push_back({datum, task.tile});
          reducing_[task.tile] += data_.partial_bytes(datum) / schedule_.passes;
        } else if (homes_[datum] == kNoHome) {
          settle(datum, task.tile);
        }
      }
    }
    uses_of_ = sort_into_buckets(std::ssize(uses_), data_.count(),
                                 [&](Index use) { return uses_[use].datum; });
  }

  void pin_outputs(const Reduction& reduction) {
    for (Index piece = reduction.pieces.begin; piece < reduction.pieces.end; ++piece) {
      for (Index output = reduction.outputs.begin; output < reduction.outputs.end; ++output) {
        const Index datum = data_.datum(data_.space().operands[2], output, piece);
        if (homes_[datum] == kNoHome) settle(datum, reduction.tile);
      }
    }
  }

  void place_output(Index datum, bool anywhere) {
    const auto uses = uses_of_[datum];
    const auto load_with = [&](int tile, Index own_partials) {
      return reducing_[tile] +
             (std::ssize(uses) - own_partials) * data_.partial_bytes(datum) / schedule_.passes;
    };
    // The lowest wins: minus the tile's own partials (0 if `anywhere`), its reduce load, the tile.
    const int lightest = reducing_.lightest();
    std::tuple<Index, Index, int> best{0, load_with(lightest, 0), lightest};
    for (auto first = uses.begin(); first != uses.end();) {
      const int tile = uses_[*first].tile;
      const auto last =
          std::find_if(first, uses.end(), [&](Index use) { return uses_[use].tile != tile; });
      const Index own = last - first;
      best = std::min(best, {anywhere ? 0 : -own, load_with(tile, own), tile});
      first = last;
    }
    const auto [rank, load, tile] = best;
    reducing_[tile] = load;
    settle(datum, tile);
  }

  void place_input(Index datum, bool by_burden) {
    const auto rank = [&](Index use) {
      const int tile = uses_[use].tile;
      return by_burden ? -incoming_[tile] : resident_[tile];
    };
    const auto uses = uses_of_[datum];
    int tile = uses_[*std::ranges::min_element(uses, {}, rank)].tile;
    if (schedule_.passes > 1 && resident_[tile] > fair_share_) tile = resident_.lightest();
    incoming_[tile] -= data_.bytes(datum);
    settle(datum, tile);
  }

  void adopt_inputs() {
    // The bytes that a tile would receive, and its first use that has not been examined.
    std::priority_queue<std::pair<Index, Index>> neediest;
    for (Index use = 0; use < std::ssize(uses_); ++use) {
      const int tile = uses_[use].tile;
      if (use == 0 || uses_[use - 1].tile != tile) neediest.emplace(incoming_[tile], use);
    }
    while (!neediest.empty()) {
      auto [need, use] = neediest.top();
      neediest.pop();
      const int tile = uses_[use].tile;
      const auto is_own = [&](Index at) {
        return at < std::ssize(uses_) && uses_[at].tile == tile;
      };
      while (is_own(use) && homes_[uses_[use].datum] != kNoHome) ++use;
      if (!is_own(use)) continue;
      settle(uses_[use].datum, tile);
      neediest.emplace(need - data_.bytes(uses_[use].datum), use);
    }
  }

  // Places unused data in runs, so that a few reductions can clear the unused outputs.
  void place_unused() {
    const Index unused = std::ranges::count(homes_, kNoHome);
    const Index run = ceil_div(unused, Index{8} * schedule_.tiles);
    int tile = 0;
    for (Index datum = 0, placed = 0; placed < unused; ++datum) {
      if (homes_[datum] != kNoHome) continue;
      if (placed++ % run == 0) tile = resident_.lightest();
      settle(datum, tile);
    }
  }

  const Schedule& schedule_;
  DataMap data_;
  std::vector<int> homes_;
  // Bytes on each tile: its homes; its homes plus one pass's partials; and the inputs it receives.
  Loads resident_;
  Loads reducing_;
  std::vector<Index> incoming_;
  Index fair_share_;
  std::vector<Use> uses_;
  Buckets uses_of_;
};

}  // namespace

std::vector<int> place_homes(const Space& space, const Schedule& schedule, Homing homing,
                             std::vector<int> homes) {
  return Placer(space, schedule, std::move(homes)).run(homing);
}

}  // namespace tilemul
