#include <set>

#include "partition/balance.hpp"
#include "support/checks.hpp"
#include "support/graphs.hpp"

namespace tilemul::test {
namespace {

constexpr std::array kNames{"builtin", "balanced", "contiguous"};

Hypergraph random_graph(Random& random) {
  Hypergraph graph;
  const Index vertices = uniform(random, 0, pick(random, std::array{5, 40, 400}));
  const Index heaviest = pick(random, std::array{0, 1, 5, 1000});
  for (Index i = 0; i < vertices; ++i) {
    graph.vertex_weights.push_back(uniform(random, 0, heaviest) * (chance(random, 0.02) ? 500 : 1));
  }
  for (Index net = uniform(random, 0, 2 * vertices); net > 0; --net) {
    graph.net_weights.push_back(uniform(random, 0, 3));
    for (Index pin = uniform(random, 0, chance(random, 0.05) ? 100 : 5); pin > 0; --pin) {
      graph.pins.push_back(static_cast<std::int32_t>(uniform(random, 0, vertices - 1)));
    }
    graph.net_starts.push_back(std::ssize(graph.pins));
  }
  return graph;
}

TEST(Volume, CountsEachFurtherPartOfANet) {
  const Hypergraph graph{
      {1, 1, 1, 1}, {1, 10, 100, 1000}, {0, 4, 6, 8, 8}, {0, 1, 2, 3, 0, 1, 1, 2}};
  EXPECT_EQ(volume(graph, std::vector{0, 0, 1, 2}), 2 + 0 + 100 + 0);
}

TEST(Partitioners, FillEveryPartAndRepeat) {
  Random random(0);
  for (int round = 0; round < 300; ++round) {
    const Hypergraph graph = random_graph(random);
    const PartitionOptions options{pick(random, std::array{1, 2, 3, 7, 16, 500}),
                                   pick(random, std::array{0.0, 0.05, 1e300}), random()};
    for (const char* name : kNames) {
      const std::vector<int> part_of = Partitioner::named(name)(graph, options);
      const std::set used(part_of.begin(), part_of.end());
      ASSERT_EQ(std::ssize(part_of), graph.num_vertices());
      ASSERT_EQ(std::ssize(used), std::min<Index>(options.parts, graph.num_vertices()))
          << name << round;
      ASSERT_TRUE(used.empty() || (*used.begin() >= 0 && *used.rbegin() < options.parts));
      ASSERT_EQ(part_of, Partitioner::named(name)(graph, options)) << name << round;
    }
  }
}

TEST(Builtin, KeepsTheToleranceWheneverTheBalancedOneCan) {
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    const Hypergraph graph = random_graph(random);
    const PartitionOptions options{static_cast<int>(uniform(random, 2, 20))};
    const Index limit = weight_limit(sum_of(graph.vertex_weights), options);
    if (heaviest_part(graph, Partitioner::named("balanced")(graph, options)) > limit) continue;
    ASSERT_LE(heaviest_part(graph, Partitioner()(graph, options)), limit) << round;
  }
}

TEST(Builtin, CutsAMeshNearlyIntoSquares) {
  const Hypergraph mesh = shuffled_mesh(48);
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const std::vector<int> part_of = Partitioner()(mesh, {.parts = 4, .seed = seed});
    EXPECT_LE(volume(mesh, part_of), 4 * 48 * 5 / 4);
    EXPECT_LE(heaviest_part(mesh, part_of), 24 * 24 * 105 / 100);
  }
}

TEST(Balanced, SwapsWhereDealingAloneFallsShort) {
  const Hypergraph graph{.vertex_weights = {3, 3, 2, 2, 2}};
  EXPECT_EQ(heaviest_part(graph, Partitioner::named("balanced")(graph, {2, 0})), 6);
}

TEST(Contiguous, MakesTheHeaviestRunAsLightAsItCanBe) {
  Random random(2);
  for (int round = 0; round < 300; ++round) {
    Hypergraph graph;
    for (Index i = uniform(random, 1, 12); i > 0; --i)
      graph.vertex_weights.push_back(uniform(random, 0, 9));
    const auto sum = [&](Index from, Index to) {
      return sum_of(std::span(graph.vertex_weights).subspan(from, to - from));
    };
    const Index count = graph.num_vertices();
    Index best = sum(0, count);
    for (Index a = 0; a <= count; ++a) {
      for (Index b = a; b <= count; ++b)
        best = std::min(best, std::max({sum(0, a), sum(a, b), sum(b, count)}));
    }
    const std::vector<int> part_of = Partitioner::named("contiguous")(graph, {3});
    ASSERT_TRUE(std::is_sorted(part_of.begin(), part_of.end()));
    ASSERT_EQ(heaviest_part(graph, part_of), best);
  }
}

TEST(Partitioner, ChecksTheQuestionAndTheAnswer) {
  const Hypergraph good{{1, 1}, {1}, {0, 2}, {0, 1}};
  const auto refused = [](std::string_view cause, const Hypergraph& graph, PartitionOptions options,
                          const std::vector<int>& answer) {
    const Partitioner own("mine",
                          [&](const Hypergraph&, const PartitionOptions&) { return answer; });
    return refuses<ArgumentError>(cause, [&] { own(graph, options); });
  };
  EXPECT_TRUE(refused("'mine' has 1 entries", good, {}, {0}));
  EXPECT_TRUE(refused("vertex 1 in part 2", good, {}, {0, 2}));
  EXPECT_TRUE(refused("vertex 0 in part -1", good, {}, {-1, 0}));
  EXPECT_TRUE(refused("parts is 0", good, {.parts = 0}, {0, 0}));
  EXPECT_TRUE(refused("tolerance is -1", good, {.tolerance = -1}, {0, 0}));
  EXPECT_TRUE(refused("the pin 2", {{1, 1}, {1}, {0, 2}, {0, 2}}, {}, {0, 0}));
  EXPECT_TRUE(refused("net_starts", {{1, 1}, {1}, {0, 3}, {0, 1}}, {}, {0, 0}));
  EXPECT_TRUE(refused("hold -1", {{1, -1}, {1}, {0, 2}, {0, 1}}, {}, {0, 0}));
  EXPECT_TRUE(refuses<ArgumentError>("unknown partitioner", [] { Partitioner::named("metis"); }));
}

}  // namespace
}  // namespace tilemul::test
