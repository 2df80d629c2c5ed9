#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "partition/multilevel.hpp"
#include "support/numbers.hpp"
#include "support/progress.hpp"

namespace tilemul::multilevel {
namespace {

// A vertex looks at a sample of its nets, and in each at the pins around it, so that dense rows and
// columns do not make the time quadratic.
constexpr Index kMostNets = 48;
constexpr Index kMostPins = 48;

std::uint64_t hash_of(std::span<const std::int32_t> pins) {
  std::uint64_t hash = 0;
  for (const std::int32_t pin : pins) hash = (hash + pin + 1) * 0x9E3779B97F4A7C15;
  return hash >> 32;
}

void index_nets(Graph& graph) {
  // Vertex v is counted at index v + 2, so that filling in the nets leaves its start at index v.
  std::vector<Index>& starts = graph.vertex_starts;
  starts.assign(graph.num_vertices() + 2, 0);
  for (const std::int32_t pin : graph.pins) ++starts[pin + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  graph.nets.resize(graph.pins.size());
  for (std::int32_t net = 0; net < graph.num_nets(); ++net) {
    for (const std::int32_t pin : graph.pins_of(net)) graph.nets[starts[pin + 1]++] = net;
    note_progress(std::ssize(graph.pins_of(net)));
  }
  starts.pop_back();
}

class Clusterer {
 public:
  Clusterer(const Graph& graph, Index most_weight)
      : graph_(graph),
        most_weight_(most_weight),
        leader_(graph.num_vertices()),
        weights_(graph.vertex_weights),
        is_joined_(graph.num_vertices()),
        ratings_(graph.num_vertices()) {
    std::iota(leader_.begin(), leader_.end(), 0);
  }

  Mapping run(Random& random) {
    std::vector<std::int32_t> order = leader_;
    for (std::size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random() % i]);
    for (const std::int32_t vertex : order) {
      if (is_joined_[vertex] != 0) continue;
      rate_neighbours(vertex);
      const std::int32_t leader = rated_.empty() ? fellow_loner(vertex) : best_rated(vertex);
      if (leader == vertex) continue;
      leader_[vertex] = leader;
      weights_[leader] += weights_[vertex];
      is_joined_[vertex] = is_joined_[leader] = 1;
    }
    Mapping mapping{std::vector<std::int32_t>(leader_.size(), -1)};
    for (std::size_t vertex = 0; vertex < leader_.size(); ++vertex) {
      std::int32_t& number = mapping.image[leader_[vertex]];
      if (number < 0) number = mapping.count++;
      mapping.image[vertex] = number;
    }
    return mapping;
  }

 private:
  void rate_neighbours(std::int32_t vertex) {
    const auto nets = graph_.nets_of(vertex);
    const Index samples = std::min(std::ssize(nets), kMostNets);
    note_progress(samples * kMostPins);
    for (Index sample = 0; sample < samples; ++sample) {
      const std::int32_t net = nets[sample * std::ssize(nets) / samples];
      auto pins = graph_.pins_of(net);
      const double rating = real(graph_.net_weights[net]) / real(std::ssize(pins) - 1);
      if (std::ssize(pins) > kMostPins) {
        const Index own = std::ranges::lower_bound(pins, vertex) - pins.begin();
        pins = pins.subspan(std::clamp<Index>(own - kMostPins / 2, 0, std::ssize(pins) - kMostPins),
                            kMostPins);
      }
      for (const std::int32_t pin : pins) {
        const std::int32_t leader = leader_[pin];
        if (ratings_[leader] == 0) rated_.push_back(leader);
        ratings_[leader] += rating;
      }
    }
  }

  // Light clusters are preferred, so that all grow at about one pace.
  std::int32_t best_rated(std::int32_t vertex) {
    std::int32_t best = vertex;
    double highest = 0;
    for (const std::int32_t leader : rated_) {
      const Index weight = weights_[leader] + weights_[vertex];
      const double rating = std::exchange(ratings_[leader], 0) / real(weight + 1);
      if (leader != vertex && weight <= most_weight_ && rating > highest) {
        best = leader;
        highest = rating;
      }
    }
    rated_.clear();
    return best;
  }

  // Pairs up vertices without nets, which would otherwise stop the graph from shrinking.
  std::int32_t fellow_loner(std::int32_t vertex) {
    if (loner_ >= 0 && weights_[loner_] + weights_[vertex] <= most_weight_) {
      return std::exchange(loner_, -1);
    }
    return loner_ = vertex;
  }

  const Graph& graph_;
  Index most_weight_;
  std::vector<std::int32_t> leader_;
  std::vector<Index> weights_;
  std::vector<std::uint8_t> is_joined_;
  std::vector<double> ratings_;
  std::vector<std::int32_t> rated_;
  std::int32_t loner_ = -1;
};

}  // namespace

Graph mapped(const Hypergraph& graph, const Mapping& mapping) {
  Graph result;
  result.vertex_weights.resize(mapping.count);
  for (Index vertex = 0; vertex < graph.num_vertices(); ++vertex) {
    const std::int32_t image = mapping.image[vertex];
    if (image >= 0) result.vertex_weights[image] += graph.vertex_weights[vertex];
  }
  std::vector<std::int32_t> last_net(mapping.count, -1);
  std::vector<std::int32_t> by_hash(std::bit_ceil(2 * graph.net_weights.size() + 1), -1);
  std::vector<std::int32_t> pins;
  for (std::int32_t net = 0; net < graph.num_nets(); ++net) {
    pins.clear();
    note_progress(std::ssize(graph.pins_of(net)));
    for (const std::int32_t pin : graph.pins_of(net)) {
      const std::int32_t image = mapping.image[pin];
      if (image >= 0 && std::exchange(last_net[image], net) != net) pins.push_back(image);
    }
    if (pins.size() < 2 || graph.net_weights[net] == 0) continue;
    if (!std::ranges::is_sorted(pins)) std::ranges::sort(pins);
    const auto is_same = [&](std::span<const std::int32_t> other) {
      return std::equal(pins.begin(), pins.end(), other.begin(), other.end());
    };
    std::size_t slot = hash_of(pins) & (by_hash.size() - 1);
    while (by_hash[slot] >= 0 && !is_same(result.pins_of(by_hash[slot]))) {
      slot = (slot + 1) & (by_hash.size() - 1);
    }
    if (by_hash[slot] < 0) {
      by_hash[slot] = static_cast<std::int32_t>(result.num_nets());
      result.net_weights.push_back(0);
      result.pins.insert(result.pins.end(), pins.begin(), pins.end());
      result.net_starts.push_back(std::ssize(result.pins));
    }
    result.net_weights[by_hash[slot]] += graph.net_weights[net];
  }
  index_nets(result);
  return result;
}

Mapping cluster(const Graph& graph, Index most_weight, Random& random) {
  return Clusterer(graph, most_weight).run(random);
}

}  // namespace tilemul::multilevel
