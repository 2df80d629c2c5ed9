#include "partition/multilevel.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "partition/balance.hpp"
#include "support/numbers.hpp"

namespace tilemul::multilevel {
namespace {

constexpr Index kCoarsestVertices = 100;

// Grows one side from a random vertex, several times.
Sides first_bisection(const Graph& graph, const Limits& limits, Index tries, Random& random) {
  Sides best;
  std::optional<Quality> best_quality;
  for (Index i = 0; i < tries; ++i) {
    Sides sides(graph.num_vertices(), i % 2);
    const Quality quality = refine(graph, limits, random, sides);
    if (best_quality && *best_quality <= quality) continue;
    best = std::move(sides);
    best_quality = quality;
  }
  return best;
}

Sides bisect(const Graph& graph, const Limits& limits, Index finest_pins, Random& random) {
  if (graph.num_vertices() > kCoarsestVertices) {
    const Index most_weight = 3 * (limits[0] + limits[1]) / kCoarsestVertices;
    const Mapping clusters = cluster(graph, most_weight, random);
    if (clusters.count < graph.num_vertices() - graph.num_vertices() / 10) {
      const Sides coarse = bisect(mapped(graph, clusters), limits, finest_pins, random);
      Sides sides(graph.num_vertices());
      for (std::size_t i = 0; i < sides.size(); ++i) sides[i] = coarse[clusters.image[i]];
      refine(graph, limits, random, sides);
      return sides;
    }
  }
  // The tries together cost about as much as the finest level.
  const Index tries = std::clamp<Index>(2 * finest_pins / (std::ssize(graph.pins) + 1), 2, 12);
  return first_bisection(graph, limits, tries, random);
}

// Caps weights at one part's share, since a heavier vertex gets a part to itself anyway.
std::vector<Index> capped(std::vector<Index> weights, Index parts) {
  std::vector<Index> heaviest(std::min(parts - 1, std::ssize(weights)));
  std::partial_sort_copy(weights.begin(), weights.end(), heaviest.begin(), heaviest.end(),
                         std::greater<>());
  Index rest = sum_of(weights);
  for (const Index weight : heaviest) {
    if (weight <= ceil_div(rest, parts)) break;
    rest -= weight;
    --parts;
  }
  const Index share = std::max<Index>(1, ceil_div(rest, parts));
  for (Index& weight : weights) weight = rest == 0 && weight == 0 ? 1 : std::min(weight, share);
  return weights;
}

class Splitter {
 public:
  Splitter(std::vector<int>& part_of, Index part_limit, std::uint64_t seed)
      : part_of_(part_of), part_limit_(part_limit), random_(seed) {}

  // `names` are the vertices' numbers in the whole graph.
  void split(Graph graph, const std::vector<std::int32_t>& names, int first_part, int parts) {
    if (graph.num_vertices() <= parts) {
      for (const std::int32_t name : names) part_of_[name] = first_part++;
      return;
    }
    const std::array<int, 2> shares{parts / 2, parts - parts / 2};
    const Sides sides = bisect(graph, limits_for(graph, shares), std::ssize(graph.pins), random_);
    for (int side = 0; side < 2; first_part += shares[side++]) {
      Mapping kept{std::vector<std::int32_t>(names.size(), -1)};
      std::vector<std::int32_t> kept_names;
      for (std::size_t vertex = 0; vertex < names.size(); ++vertex) {
        if (sides[vertex] != side) continue;
        kept.image[vertex] = kept.count++;
        kept_names.push_back(names[vertex]);
        part_of_[names[vertex]] = first_part;
      }
      if (shares[side] == 1) continue;
      // A cut net lives on in both halves, so the cuts of all bisections add up to the volume.
      Graph half = mapped(graph, kept);
      if (side == 1) graph = {};
      split(std::move(half), kept_names, first_part, shares[side]);
    }
  }

 private:
  // Each bisection that is still to come gets an equal share of the slack that is left.
  [[nodiscard]] Limits limits_for(const Graph& graph, const std::array<int, 2>& shares) const {
    const double mean = real(sum_of(graph.vertex_weights)) / (shares[0] + shares[1]);
    const double slack = std::max(0.0, real(part_limit_) - mean);
    const auto limit = [&](int parts) {
      const Index levels = 1 + static_cast<Index>(std::bit_width(static_cast<unsigned>(parts - 1)));
      return static_cast<Index>(parts * (mean + slack / real(levels)));
    };
    return {limit(shares[0]), limit(shares[1])};
  }

  std::vector<int>& part_of_;
  Index part_limit_;
  Random random_;
};

}  // namespace

std::vector<int> partition(const Hypergraph& graph, const PartitionOptions& options) {
  std::vector<int> part_of(graph.num_vertices());
  if (options.parts == 1) return part_of;
  Mapping all{std::vector<std::int32_t>(part_of.size()), static_cast<std::int32_t>(part_of.size())};
  std::iota(all.image.begin(), all.image.end(), 0);
  Graph whole = mapped(graph, all);
  whole.vertex_weights = capped(graph.vertex_weights, options.parts);
  const Index part_limit = weight_limit(sum_of(whole.vertex_weights), options);
  Splitter(part_of, part_limit, options.seed).split(std::move(whole), all.image, 0, options.parts);
  even_out(graph.vertex_weights, options, part_of);

  // Meeting the tolerance matters more than a low volume.
  const auto is_within_tolerance = [&](const std::vector<int>& answer) {
    const std::vector<Index> loads = part_weights(graph.vertex_weights, answer, options.parts);
    return std::ranges::max(loads) <= weight_limit(sum_of(loads), options);
  };
  if (is_within_tolerance(part_of)) return part_of;
  std::vector<int> dealt = deal_heaviest_first(graph.vertex_weights, options.parts);
  even_out(graph.vertex_weights, options, dealt);
  return is_within_tolerance(dealt) ? dealt : part_of;
}

}  // namespace tilemul::multilevel
