#include "partition/balance.hpp"

#include <algorithm>
#include <numeric>
#include <queue>
#include <tuple>

#include "support/numbers.hpp"

namespace tilemul {

Index sum_of(std::span<const Index> weights) {
  return std::accumulate(weights.begin(), weights.end(), Index{0});
}

Index weight_limit(Index total, const PartitionOptions& options) {
  const double allowed = real(total) * std::min((1 + options.tolerance) / options.parts, 1.0);
  return std::max(ceil_div(total, options.parts), static_cast<Index>(allowed));
}

std::vector<Index> part_weights(std::span<const Index> weights, std::span<const int> part_of,
                                Index parts) {
  std::vector<Index> sums(parts);
  for (std::size_t item = 0; item < weights.size(); ++item) sums[part_of[item]] += weights[item];
  return sums;
}

std::vector<int> deal_heaviest_first(std::span<const Index> weights, int parts) {
  std::vector<Index> items(weights.size());
  std::iota(items.begin(), items.end(), 0);
  std::ranges::stable_sort(items, [&](Index a, Index b) { return weights[a] > weights[b]; });
  // A part's weight, item count and number. The count spreads out the items that weigh nothing.
  using Part = std::tuple<Index, Index, int>;
  std::priority_queue<Part, std::vector<Part>, std::greater<>> lightest;
  for (int part = 0; part < std::min<Index>(parts, std::ssize(items)); ++part) {
    lightest.emplace(0, 0, part);
  }
  std::vector<int> part_of(weights.size());
  for (const Index item : items) {
    const auto [weight, count, part] = lightest.top();
    lightest.pop();
    part_of[item] = part;
    lightest.emplace(weight + weights[item], count + 1, part);
  }
  return part_of;
}

std::vector<Index> cut_into_runs(std::span<const Index> weights, Index parts) {
  const Index count = std::ssize(weights);
  std::vector<Index> before(count + 1);
  std::partial_sum(weights.begin(), weights.end(), before.begin() + 1);
  if (before.back() == 0) std::iota(before.begin(), before.end(), 0);
  const auto first_from = [&](Index weight) {
    return std::ranges::lower_bound(before, weight) - before.begin();
  };
  const auto reach = [&](Index from, Index bound) {
    return first_from(before[from] + bound + 1) - 1;
  };

  Index bound = ceil_div(before.back(), parts);
  for (Index enough = before.back(); bound < enough;) {
    const Index middle = bound + (enough - bound) / 2;
    Index at = 0;
    for (Index part = 0; part < parts && at < count; ++part) at = reach(at, middle);
    if (at == count) {
      enough = middle;
    } else {
      bound = middle + 1;
    }
  }

  // Finds each cut's earliest place within the bound, and then moves it towards an even share.
  std::vector<Index> cuts(parts + 1, count);
  for (Index part = parts - 1; part > 0; --part) {
    cuts[part] = first_from(before[cuts[part + 1]] - bound);
  }
  cuts[0] = 0;
  for (Index part = 1; part < parts; ++part) {
    const double share = real(before.back()) * real(part) / real(parts);
    Index nearest = std::min(count, first_from(static_cast<Index>(share)));
    if (nearest > 0 && share - real(before[nearest - 1]) < real(before[nearest]) - share) --nearest;
    const Index latest = std::min(reach(cuts[part - 1], bound), count - (parts - part));
    cuts[part] = count <= parts
                     ? std::min(part, count)
                     : std::clamp(nearest, std::max(cuts[part], cuts[part - 1] + 1), latest);
  }
  return cuts;
}

std::vector<Index> apportion(std::span<const Index> weights, Index seats) {
  const double spare_per_weight = real(std::max<Index>(0, seats - std::ssize(weights))) /
                                  real(std::max<Index>(1, sum_of(weights)));
  std::vector<Index> shares(weights.size());
  std::priority_queue<std::pair<double, Index>> heaviest;
  const auto queue = [&](Index item) {
    heaviest.emplace(real(weights[item]) / real(shares[item]), -item);
  };
  for (Index item = 0; item < std::ssize(weights); ++item) {
    if (weights[item] == 0) continue;
    // Starts from a lower bound. The loop below deals out the remaining seats.
    shares[item] = std::max<Index>(1, static_cast<Index>(real(weights[item]) * spare_per_weight));
    seats -= shares[item];
    queue(item);
  }
  for (; seats > 0 && !heaviest.empty(); --seats) {
    const Index item = -heaviest.top().second;
    heaviest.pop();
    ++shares[item];
    queue(item);
  }
  return shares;
}

}  // namespace tilemul
