#include <algorithm>
#include <optional>
#include <set>

#include "partition/balance.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

// How many of the lightest parts are asked to relieve the heaviest, before giving up.
constexpr int kMostPartners = 256;

// Moves the lightest items into the empty parts, but never a part's last item.
void fill_empty_parts(std::span<const Index> weights, int parts, std::span<int> part_of) {
  std::vector<Index> counts(parts);
  for (const int part : part_of) ++counts[part];
  auto empty = std::ranges::find(counts, 0);
  if (empty == counts.end()) return;
  std::vector<std::pair<Index, Index>> items;
  items.reserve(weights.size());
  for (Index item = 0; item < std::ssize(weights); ++item) items.emplace_back(weights[item], item);
  std::ranges::sort(items);
  for (const auto& [weight, item] : items) {
    if (counts[part_of[item]] < 2) continue;
    --counts[part_of[item]];
    part_of[item] = static_cast<int>(empty - counts.begin());
    empty = std::find(empty + 1, counts.end(), 0);
    if (empty == counts.end()) return;
  }
}

class Trader {
 public:
  Trader(std::span<const Index> weights, std::span<int> part_of, std::vector<Index> loads,
         Index limit)
      : part_of_(part_of), loads_(std::move(loads)), limit_(limit), items_(loads_.size()) {
    for (Index item = 0; item < std::ssize(weights); ++item) {
      note_progress(1);
      if (weights[item] > 0) items_[part_of[item]].emplace(weights[item], item);
    }
    for (int part = 0; part < std::ssize(loads_); ++part) by_load_.emplace(loads_[part], part);
  }

  // Each trade lowers the sum of the squared loads, so this ends.
  void run() {
    while (!by_load_.empty() && by_load_.rbegin()->first > limit_) {
      const int heavy = by_load_.rbegin()->second;
      note_progress(std::ssize(items_[heavy]));
      if (!relieve(heavy)) by_load_.erase({loads_[heavy], heavy});
    }
  }

 private:
  // An item's weight and its index.
  using Item = std::pair<Index, Index>;
  struct Trade {
    Item given;
    std::optional<Item> taken;
  };

  bool relieve(int heavy) {
    auto partner = by_load_.begin();
    for (int asked = 0; asked < kMostPartners && partner->second != heavy; ++asked, ++partner) {
      const int light = partner->second;
      if (const std::optional<Trade> trade = best_trade(heavy, light)) {
        move(trade->given, heavy, light);
        if (trade->taken) move(*trade->taken, light, heavy);
        return true;
      }
    }
    return false;
  }

  // The trade that minimises the heavier part's load. Within the limit, a move beats a swap.
  [[nodiscard]] std::optional<Trade> best_trade(int heavy, int light) const {
    const Index half_gap = (loads_[heavy] - loads_[light]) / 2;
    std::optional<Trade> best;
    std::pair<Index, bool> least{loads_[heavy], false};
    const auto consider = [&](Item given, std::optional<Item> taken) {
      const Index shift = given.first - (taken ? taken->first : 0);
      const std::pair outcome{std::max({loads_[heavy] - shift, loads_[light] + shift, limit_}),
                              taken.has_value()};
      if (outcome >= least) return;
      least = outcome;
      best = Trade{given, taken};
    };
    const std::set<Item>& offers = items_[light];
    for (auto given = items_[heavy].begin(); given != items_[heavy].end();
         given = items_[heavy].lower_bound({given->first + 1, 0})) {
      consider(*given, std::nullopt);
      const auto above = offers.lower_bound({given->first - half_gap, 0});
      if (above != offers.end()) consider(*given, *above);
      if (above != offers.begin()) consider(*given, *std::prev(above));
    }
    return best;
  }

  void move(Item item, int from, int to) {
    items_[to].insert(items_[from].extract(item));
    part_of_[item.second] = to;
    for (const auto& [part, change] : {std::pair(from, -item.first), std::pair(to, item.first)}) {
      by_load_.erase({loads_[part], part});
      loads_[part] += change;
      by_load_.emplace(loads_[part], part);
    }
  }

  std::span<int> part_of_;
  std::vector<Index> loads_;
  Index limit_;
  std::vector<std::set<Item>> items_;
  // The parts by load, except those that no trade could relieve.
  std::set<std::pair<Index, int>> by_load_;
};

}  // namespace

void even_out(std::span<const Index> weights, const PartitionOptions& options,
              std::span<int> part_of) {
  fill_empty_parts(weights, options.parts, part_of);
  std::vector<Index> loads = part_weights(weights, part_of, options.parts);
  const Index limit = weight_limit(sum_of(weights), options);
  if (std::ssize(weights) <= options.parts || std::ranges::max(loads) <= limit) {
    return;
  }
  Trader(weights, part_of, std::move(loads), limit).run();
}

}  // namespace tilemul
