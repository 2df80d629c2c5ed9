#include <algorithm>
#include <queue>
#include <tuple>

#include "partition/multilevel.hpp"
#include "support/progress.hpp"

namespace tilemul::multilevel {
namespace {

constexpr int kMostRounds = 4;

class Refiner {
 public:
  Refiner(const Graph& graph, const Limits& limits, Sides& sides)
      : graph_(graph),
        limits_(limits),
        sides_(sides),
        counts_(graph.num_nets()),
        gains_(graph.num_vertices()),
        states_(graph.num_vertices()) {
    for (Index vertex = 0; vertex < graph.num_vertices(); ++vertex) {
      loads_[sides[vertex]] += graph.vertex_weights[vertex];
    }
    for (Index net = 0; net < graph.num_nets(); ++net) {
      std::array<std::int32_t, 2>& count = counts_[net];
      const Index weight = graph.net_weights[net];
      note_progress(std::ssize(graph.pins_of(net)));
      for (const std::int32_t pin : graph.pins_of(net)) count[1] += sides[pin];
      count[0] = static_cast<std::int32_t>(graph.pins_of(net).size()) - count[1];
      cut_ += is_cut(net) ? weight : 0;
      if (count[0] > 1 && count[1] > 1) continue;
      for (const std::int32_t pin : graph.pins_of(net)) {
        gains_[pin] += !is_cut(net) ? -weight : count[sides[pin]] == 1 ? weight : 0;
      }
    }
  }

  [[nodiscard]] Quality quality() const {
    const Index over = std::max(loads_[0] - limits_[0], loads_[1] - limits_[1]);
    return {std::max<Index>(over, 0), cut_, over};
  }

  // Moves each vertex at most once, by best gain even if negative, then returns to the best state.
  void run_round(Index first_spare) {
    queues_ = {};
    std::ranges::fill(states_, State::free);
    for (Index net = 0; net < graph_.num_nets(); ++net) {
      if (!is_cut(net)) continue;
      note_progress(std::ssize(graph_.pins_of(net)));
      for (const std::int32_t pin : graph_.pins_of(net)) note_change(pin);
    }
    spare_ = {first_spare, first_spare + graph_.num_vertices()};

    const Index patience = std::clamp<Index>(graph_.num_vertices() / 4, 8, 120);
    std::vector<std::int32_t> since_best;
    for (Quality best = quality(); std::ssize(since_best) < patience;) {
      queue_changes();
      const std::int32_t vertex = next_vertex();
      if (vertex < 0) break;
      states_[vertex] = State::moved;
      move(vertex);
      since_best.push_back(vertex);
      if (quality() < best) {
        best = quality();
        since_best.clear();
      }
    }
    for (const std::int32_t vertex : since_best) move(vertex);
    changed_.clear();
  }

 private:
  enum class State : std::uint8_t { free, changed, moved };
  // A gain, the time when it was queued, and its vertex. Among equal gains the latest wins, which
  // moves neighbours together. Stale entries stay until they reach the top.
  using Entry = std::tuple<Index, Index, std::int32_t>;

  [[nodiscard]] bool is_cut(Index net) const { return counts_[net][0] > 0 && counts_[net][1] > 0; }

  void note_change(std::int32_t vertex) {
    if (states_[vertex] != State::free) return;
    states_[vertex] = State::changed;
    changed_.push_back(vertex);
  }

  void queue_changes() {
    for (const std::int32_t vertex : changed_) {
      states_[vertex] = State::free;
      queues_[sides_[vertex]].emplace(gains_[vertex], ++clock_, vertex);
    }
    changed_.clear();
  }

  std::int32_t best_on(int side) {
    for (auto& queue = queues_[side]; !queue.empty(); queue.pop()) {
      const auto [gain, time, vertex] = queue.top();
      if (states_[vertex] != State::moved && gains_[vertex] == gain) return vertex;
    }
    return -1;
  }

  // A side that is too heavy must give up a vertex, even if none of its vertices touches the cut.
  std::int32_t next_vertex() {
    const int fuller = loads_[1] - limits_[1] > loads_[0] - limits_[0] ? 1 : 0;
    const std::int32_t vertex = best_on(fuller);
    if (loads_[fuller] <= limits_[fuller]) {
      const std::int32_t other = best_on(1 - fuller);
      return vertex < 0 || (other >= 0 && gains_[other] > gains_[vertex]) ? other : vertex;
    }
    while (vertex < 0 && spare_[0] < spare_[1]) {
      const auto spare = static_cast<std::int32_t>(spare_[0]++ % graph_.num_vertices());
      if (sides_[spare] == fuller && states_[spare] != State::moved) return spare;
    }
    return vertex;
  }

  void move(std::int32_t vertex) {
    const int from = sides_[vertex];
    const int to = 1 - from;
    const Index gain = gains_[vertex];
    note_progress(std::ssize(graph_.nets_of(vertex)));
    for (const std::int32_t net : graph_.nets_of(vertex)) {
      const std::int32_t stayed = --counts_[net][from];
      const std::int32_t awaited = counts_[net][to]++;
      if (stayed > 1 && awaited > 1) continue;
      std::array<Index, 2> change{};
      change[from] = graph_.net_weights[net] * (Index{awaited == 0} + Index{stayed == 1});
      change[to] = -graph_.net_weights[net] * (Index{awaited == 1} + Index{stayed == 0});
      for (const std::int32_t pin : graph_.pins_of(net)) {
        if (change[sides_[pin]] == 0) continue;
        gains_[pin] += change[sides_[pin]];
        note_change(pin);
      }
    }
    sides_[vertex] = static_cast<std::uint8_t>(to);
    gains_[vertex] = -gain;
    cut_ -= gain;
    loads_[from] -= graph_.vertex_weights[vertex];
    loads_[to] += graph_.vertex_weights[vertex];
  }

  const Graph& graph_;
  Limits limits_;
  Sides& sides_;
  std::array<Index, 2> loads_{};
  Index cut_ = 0;
  // Each net's pins on each side, and by how much moving a vertex would lower the cut.
  std::vector<std::array<std::int32_t, 2>> counts_;
  std::vector<Index> gains_;

  std::vector<State> states_;
  std::vector<std::int32_t> changed_;
  std::array<std::priority_queue<Entry>, 2> queues_;
  Index clock_ = 0;
  // The untried fallback vertices of next_vertex(), as a range modulo the number of vertices.
  std::array<Index, 2> spare_{};
};

}  // namespace

Quality refine(const Graph& graph, const Limits& limits, Random& random, Sides& sides) {
  Refiner refiner(graph, limits, sides);
  for (int round = 0; round < kMostRounds; ++round) {
    const Quality before = refiner.quality();
    refiner.run_round(static_cast<Index>(random() % sides.size()));
    const Quality after = refiner.quality();
    if (after.excess == before.excess && before.cut - after.cut <= before.cut / 500) break;
  }
  return refiner.quality();
}

}  // namespace tilemul::multilevel
