#include <algorithm>
#include <cmath>
#include <utility>

#include "partition/balance.hpp"
#include "partition/multilevel.hpp"
#include "support/messages.hpp"

namespace tilemul {
namespace {

// Leaves room for the sums and multiples that partitioners form.
constexpr Index kMostTotalWeight = Index{1} << 46;

void check_weights(std::span<const Index> weights, std::string_view what) {
  if (std::ssize(weights) > kMaxSide) {
    fail<ShapeError>("the hypergraph has ", weights.size(), " ", what, "; the most is ", kMaxSide);
  }
  Index total = 0;
  for (const Index weight : weights) {
    if (weight < 0 || weight > kMostTotalWeight - total) {
      fail<ArgumentError>("the hypergraph's ", what, " hold ", weight,
                          "; none may be negative, and their sum is at most ", kMostTotalWeight);
    }
    total += weight;
  }
}

void check_graph(const Hypergraph& graph) {
  check_weights(graph.vertex_weights, "vertex weights");
  check_weights(graph.net_weights, "net weights");
  const std::vector<Index>& starts = graph.net_starts;
  if (std::ssize(starts) != graph.num_nets() + 1 || starts.front() != 0 ||
      starts.back() != std::ssize(graph.pins) || !std::ranges::is_sorted(starts)) {
    fail<ArgumentError>("the hypergraph's net_starts must be ", graph.num_nets() + 1,
                        " numbers that ascend from 0 to its ", graph.pins.size(), " pins");
  }
  for (const std::int32_t pin : graph.pins) {
    if (pin < 0 || pin >= graph.num_vertices()) {
      fail<ArgumentError>("the hypergraph has the pin ", pin, ", but ", graph.num_vertices(),
                          " vertices");
    }
  }
}

void check_answer(std::span<const int> part_of, const Hypergraph& graph, int parts,
                  std::string_view source) {
  if (std::ssize(part_of) != graph.num_vertices()) {
    fail<ArgumentError>(source, " has ", part_of.size(), " entries; expected one for each of ",
                        graph.num_vertices(), " vertices");
  }
  for (std::size_t vertex = 0; vertex < part_of.size(); ++vertex) {
    if (part_of[vertex] < 0 || part_of[vertex] >= parts) {
      fail<ArgumentError>(source, " puts vertex ", vertex, " in part ", part_of[vertex],
                          "; expected 0 to ", parts - 1);
    }
  }
}

std::vector<int> balanced(const Hypergraph& graph, const PartitionOptions& options) {
  std::vector<int> part_of = deal_heaviest_first(graph.vertex_weights, options.parts);
  even_out(graph.vertex_weights, options, part_of);
  return part_of;
}

std::vector<int> contiguous(const Hypergraph& graph, const PartitionOptions& options) {
  const std::vector<Index> cuts = cut_into_runs(graph.vertex_weights, options.parts);
  std::vector<int> part_of;
  for (int part = 0; part < options.parts; ++part) part_of.resize(cuts[part + 1], part);
  return part_of;
}

}  // namespace

void check_options(const PartitionOptions& options) {
  check_between("parts", options.parts, 1, kMaxTiles);
  if (!std::isfinite(options.tolerance) || options.tolerance < 0) {
    fail<ArgumentError>("tolerance is ", options.tolerance, "; it must be finite and at least 0");
  }
}

struct Partitioner::Data {
  std::string name;
  Function function;
  const void* identity;
};

Partitioner::Partitioner(std::string name, Function function, const void* identity) {
  if (!function) fail<ArgumentError>("the partitioner ", quote(name), " has no function");
  data_ = std::make_shared<Data>(Data{std::move(name), std::move(function), identity});
}

Partitioner Partitioner::named(std::string_view name) {
  static constexpr std::array<std::string_view, 4> kNames{"auto", "builtin", "balanced",
                                                          "contiguous"};
  const auto number = parse_name<std::size_t>(name, kNames, "partitioner");
  if (number < 2) return {};
  return {std::string(name), number == 2 ? balanced : contiguous, &kNames[number]};
}

std::string_view Partitioner::name() const {
  return data_ ? std::string_view(data_->name) : "builtin";
}

std::vector<int> Partitioner::operator()(const Hypergraph& graph,
                                         const PartitionOptions& options) const {
  check_options(options);
  check_graph(graph);
  if (!data_) return multilevel::partition(graph, options);
  std::vector<int> part_of = data_->function(graph, options);
  check_answer(part_of, graph, options.parts, "the answer of the partitioner " + quote(name()));
  return part_of;
}

bool operator==(const Partitioner& a, const Partitioner& b) {
  return a.data_ == b.data_ || (a.data_ && b.data_ && a.data_->identity != nullptr &&
                                a.data_->identity == b.data_->identity);
}

Index volume(const Hypergraph& graph, std::span<const int> part_of) {
  check_graph(graph);
  check_answer(part_of, graph, kMaxTiles, "the partition");
  std::vector<Index> last_net(kMaxTiles, -1);
  Index total = 0;
  for (Index net = 0; net < graph.num_nets(); ++net) {
    Index touched = 0;
    for (const std::int32_t pin : graph.pins_of(net)) {
      touched += std::exchange(last_net[part_of[pin]], net) != net ? 1 : 0;
    }
    total += graph.net_weights[net] * std::max<Index>(touched - 1, 0);
  }
  return total;
}

void rebalance(const Hypergraph& graph, const PartitionOptions& options, std::span<int> part_of) {
  check_options(options);
  check_graph(graph);
  check_answer(part_of, graph, options.parts, "the partition");
  even_out(graph.vertex_weights, options, part_of);
}

}  // namespace tilemul
