#include <set>

#include "support/generators.hpp"

namespace tilemul::test {
namespace {

constexpr std::array kOps{Op::sparse_dense, Op::dense_sparse, Op::sampled};

Pattern where(Shape grid, Shape block, const std::function<bool(Index, Index)>& is_stored) {
  std::vector<std::uint8_t> mask(grid.area());
  for (Index at = 0; at < grid.area(); ++at) mask[at] = is_stored(at / grid.cols, at % grid.cols);
  return Pattern::from_mask(mask, {grid.rows, grid.cols}, block);
}

Index total_work(const Report& report) {
  Index total = 0;
  for (const TileReport& tile : report.per_tile) total += tile.work;
  return total;
}

class Method : public testing::TestWithParam<std::string_view> {
 protected:
  static Plan plan_of(const Problem& problem, const Target& target, PlanOptions options = {}) {
    options.method = GetParam();
    return Plan(problem, target, options);
  }

  testing::AssertionResult is_right(const Plan& plan) {
    const Problem& problem = plan.problem();
    for (const Index size : {problem.size, Index{5}, 2 * problem.size + 3}) {
      if (auto result = runs_right(plan, {.size = size}, random_); !result) {
        return result << ", " << plan.target().tiles << " tiles, " << plan.schedule().passes
                      << " passes";
      }
    }
    const Index work = problem.pattern.num_blocks() * problem.pattern.block().area() * problem.size;
    if (total_work(plan.report()) != work) return testing::AssertionFailure() << "work is lost";
    return testing::AssertionSuccess();
  }

  Random random_{0};
};

TEST_P(Method, IsRightForEveryProductTileCountAndNumberOfPasses) {
  const Pattern pattern = Pattern::random({45, 62}, {4, 3}, 0.3);
  for (const Op op : kOps) {
    for (const int tiles : {1, 2, 5, 16, 1472}) {
      for (const int passes : {1, 2, 3, 8}) {
        const Plan plan = plan_of({op, pattern, 70}, Target::model(tiles), {.passes = passes});
        EXPECT_EQ(plan.schedule().passes, passes);
        EXPECT_EQ(plan.schedule().tiles, tiles);
        EXPECT_TRUE(is_right(plan));
      }
    }
  }
}

TEST_P(Method, IsRightOnDegeneratePatterns) {
  const std::array patterns{
      where({6, 7}, {2, 2}, [](Index, Index) { return false; }),
      where({6, 40}, {2, 2}, [](Index row, Index) { return row == 4; }),
      where({40, 6}, {2, 2}, [](Index, Index col) { return col == 1; }),
      where({6, 7}, {2, 2}, [](Index row, Index col) { return row == 5 && col == 2; }),
      where({1, 1}, {3, 5}, [](Index, Index) { return true; }),
      Pattern::random({0, 8}, {2, 2}, 1),
      Pattern::random({8, 0}, {2, 2}, 1)};
  for (const Pattern& pattern : patterns) {
    for (const Op op : kOps) {
      for (const int tiles : {1, 5, 1472}) {
        for (const auto& [size, passes] : {std::pair(0, 2), {1, 1}, {40, 1}, {40, 4}}) {
          EXPECT_TRUE(
              is_right(plan_of({op, pattern, size}, Target::model(tiles), {.passes = passes})));
        }
      }
    }
  }
}

TEST_P(Method, IsRightOnTheMostTilesAndOnFewerThanGroups) {
  const Pattern groups = Pattern::random({12, 10}, {2, 2}, 0.4, 0, 7);
  for (const Op op : kOps) {
    for (const int tiles : {1, 3, kMaxTiles}) {
      EXPECT_TRUE(is_right(plan_of({op, groups, 40}, Target::model(tiles))));
    }
  }
}

TEST_P(Method, IsRightWithAnyOptions) {
  const std::array partitioners{"builtin", "balanced", "contiguous"};
  for (int round = 0; round < 150; ++round) {
    const Problem problem = random_problem(random_);
    const int tiles = pick(random_, std::array{1, 2, 3, 5, 16, 61, 1472});
    PlanOptions options{.grain = pick(random_, std::array{1, 4, 16, 16, 50}),
                        .tasks_per_tile = pick(random_, std::array{1, 2, 5}),
                        .passes = pick(random_, std::array{1, 1, 2, 3, 4, 7}),
                        .partitioner = Partitioner::named(pick(random_, partitioners)),
                        .seed = random_(),
                        .memory_cycle_ratio = pick(random_, std::array{0.0, 0.2, 1.0}),
                        .permute = chance(random_, 0.5)};
    if (chance(random_, 0.3)) options.bands = uniform(random_, 1, std::min(tiles, 9));
    if (chance(random_, 0.3))
      options.size_split = uniform(random_, 1, tiles / options.bands.value_or(1));
    const bool on_cpu = tiles < 8 && chance(random_, 0.5);
    const Plan plan = plan_of(problem, on_cpu ? Target::cpu(tiles) : Target::model(tiles), options);
    ASSERT_TRUE(runs_right(plan, random_trial(problem, random_), random_)) << "round " << round;
    ASSERT_EQ(Plan::from_bytes(plan.to_bytes()).schedule(), plan.schedule()) << "round " << round;
  }
}

TEST_P(Method, GivesOnePlanForOneSeed) {
  const Problem problem{Op::sampled, Pattern::random({128, 128}, {4, 4}, 0.2), 64};
  EXPECT_EQ(plan_of(problem, Target::model(24), {.seed = 7}).to_bytes(),
            plan_of(problem, Target::model(24), {.seed = 7}).to_bytes());
}

TEST_P(Method, LeavesNoTileIdleWhenTeamsDoNotDivideThem) {
  const Pattern pattern = Pattern::random({256, 256}, {2, 2}, 0.2);
  for (const Op op : kOps) {
    for (const int tiles : {8, 13, 22}) {
      const Report report = plan_of({op, pattern, 48}, Target::model(tiles)).report();
      EXPECT_EQ(report.idle_tiles, 0) << name(op) << " on " << tiles;
      EXPECT_LT(report.imbalance, 1.25) << name(op) << " on " << tiles;
    }
  }
}

TEST_P(Method, PassesLowerThePeak) {
  const Pattern pattern = Pattern::random({512, 512}, {8, 8}, 0.2);
  for (const Op op : kOps) {
    const auto peak = [&](int passes) {
      return plan_of({op, pattern, 128}, Target::model(64), {.passes = passes})
          .report()
          .peak_tile_bytes;
    };
    EXPECT_LT(peak(2), peak(1)) << name(op);
    EXPECT_LT(peak(8), peak(2)) << name(op);
  }
}

TEST_P(Method, TakesTheFewestPassesThatFit) {
  const Problem problem{Op::sparse_dense, Pattern::random({256, 256}, {8, 8}, 0.3), 128};
  const auto plan = [&](std::optional<Index> bytes, std::optional<int> passes) {
    return plan_of(problem, Target::model(32, {.tile_bytes = bytes}),
                   {.passes = passes, .memory_share = 1});
  };
  const Index bytes = plan({}, 6).report().peak_tile_bytes;
  const Plan fitted = plan(bytes, {});
  EXPECT_LE(fitted.report().peak_tile_bytes, bytes);
  EXPECT_GT(fitted.schedule().passes, 1);
  for (int fewer = 1; fewer < fitted.schedule().passes; ++fewer) {
    EXPECT_THROW(plan(bytes, fewer), CapacityError);
  }
  EXPECT_TRUE(is_right(fitted));
}

TEST_P(Method, IsRefusedWithTheBytesThatWouldDo) {
  for (const Op op : kOps) {
    const Problem problem{op, Pattern::random({96, 96}, {8, 8}, 0.3), 64};
    for (const std::optional<int> passes : {std::optional<int>(), std::optional(1)}) {
      const auto plan = [&](Index bytes) {
        return plan_of(problem, Target::model(8, {.tile_bytes = bytes}), {.passes = passes});
      };
      try {
        plan(1000);
        ADD_FAILURE() << "it was not refused";
      } catch (const CapacityError& refusal) {
        const Index needed = refusal.needed_bytes();
        EXPECT_NE(std::string(refusal.what()).find(std::to_string(needed)), std::string::npos);
        EXPECT_LE(plan(needed).report().peak_tile_bytes, needed);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Method, testing::ValuesIn(method_names()), [](const auto& method) {
  std::string label(method.param);
  std::erase(label, '-');
  return label;
});

TEST(Methods, DifferFromEachOther) {
  for (const Op op : kOps) {
    const Problem problem{op, Pattern::random({128, 128}, {4, 4}, 0.2), 64};
    std::set<std::vector<int>> homes;
    std::set<Index> exchanges;
    for (const std::string_view method : method_names()) {
      // It is what `static` comes to when its search finds one band and one piece best.
      if (method == "rows") continue;
      const Plan plan(problem, Target::model(200), {.method = std::string(method)});
      homes.insert(plan.schedule().homes);
      exchanges.insert(plan.report().exchange_bytes);
    }
    EXPECT_EQ(homes.size(), 6);
    EXPECT_EQ(exchanges.size(), 6);
  }
}

// PopSparse divides by zero on both.
TEST(Strip, StarvesNoStrip) {
  const Pattern uneven =
      where({9, 3}, {2, 2}, [](Index row, Index col) { return col == 1 || row == 0; });
  const Pattern one_column = where({12, 1}, {2, 2}, [](Index, Index) { return true; });
  Random random(0);
  for (const Problem& problem :
       {Problem{Op::dense_sparse, uneven, 16}, Problem{Op::sampled, one_column, 16}}) {
    const Plan plan(problem, Target::model(5), {.method = "strip"});
    EXPECT_EQ(plan.report().idle_tiles, 0);
    EXPECT_TRUE(runs_right(plan, {.size = 16}, random));
  }
}

TEST(Strip, KeepsEachTeamsPartialsInThatTeam) {
  const Pattern tall = where({64, 2}, {2, 2}, [](Index, Index) { return true; });
  const Report report =
      Plan({Op::dense_sparse, tall, 64}, Target::model(32), {.method = "strip"}).report();
  EXPECT_EQ(std::get<Index>(report.details.at("teams")), 4);
  for (const TileReport& tile : report.per_tile) EXPECT_EQ(tile.partials, 2 * 16 * 4);
}

TEST(Block, KeepsTheTasksOfAnOutputTogether) {
  // No two blocks share an input, so only the reductions say what belongs together.
  const Pattern apart = where({8, 64}, {4, 4}, [](Index row, Index col) { return col % 8 == row; });
  const Plan plan({Op::sparse_dense, apart, 16}, Target::model(8),
                  {.method = "block", .tasks_per_tile = 4});
  EXPECT_EQ(std::ssize(plan.schedule().tasks), 32);
  EXPECT_EQ(plan.report().exchange_bytes, 0);
}

TEST(Static, SharesEightTilesAmongThreePieces) {
  const Plan plan({Op::sparse_dense, Pattern::random({64, 64}, {2, 2}, 0.5), 48}, Target::model(8),
                  {.method = "static", .bands = 1, .size_split = 3});
  std::array<std::set<int>, 3> tiles;
  for (const Task& task : plan.schedule().tasks) tiles.at(task.pieces.begin).insert(task.tile);
  EXPECT_EQ((std::multiset{tiles[0].size(), tiles[1].size(), tiles[2].size()}),
            (std::multiset<std::size_t>{2, 3, 3}));
}

}  // namespace
}  // namespace tilemul::test
