#include "support/generators.hpp"

namespace tilemul::test {
namespace {

// [a b]   Tile 0 multiplies a, and sums row 0. Tile 1 multiplies b, c and d.
// [. .]   A stored block has 2×2×4 = 16 bytes, and a dense one 2×32×4 = 256.
// [c d]
struct ByHand : testing::Test {
  Problem problem{Op::sparse_dense, Pattern::from_bsr({0, 2, 2, 4}, {0, 1, 0, 1}, {2, 2}, {6, 4}),
                  32};
  Schedule schedule{.tiles = 2,
                    .order = {0, 1, 2, 3},
                    .boundaries = {0, 32},
                    .tasks = {{{0, 1}, {0, 1}, 0, 0, Sink::partial},
                              {{1, 2}, {0, 1}, 1, 0, Sink::partial},
                              {{2, 4}, {0, 1}, 1, 0, Sink::write}},
                    .reductions = {{{0, 1}, {0, 1}, {0, 2}}, {{1, 2}, {0, 1}}},
                    .sources = {0, 1},
                    .homes = {0, 0, 1, 1, /* rhs */ 0, 1, /* out */ 0, 0, 1}};

  [[nodiscard]] Plan plan(const Target& target = Target::model(2)) const {
    return Plan::from_schedule(problem, target, schedule);
  }
};

std::vector<Index> bytes_of(const TileReport& t) {
  return {t.lhs, t.rhs, t.out, t.partials, t.lhs_copies, t.rhs_copies, t.partial_copies};
}

TEST_F(ByHand, Bytes) {
  const Report report = plan().report();
  const auto& tiles = report.per_tile;
  EXPECT_EQ(bytes_of(tiles[0]), (std::vector<Index>{32, 256, 512, 256, 0, 0, 256}));
  EXPECT_EQ(bytes_of(tiles[1]), (std::vector<Index>{32, 256, 256, 256, 16, 256, 0}));
  EXPECT_EQ(std::pair(tiles[0].multiply_bytes(), tiles[0].reduce_bytes()), std::pair(1056L, 1312L));
  EXPECT_EQ(std::pair(tiles[1].multiply_bytes(), tiles[1].reduce_bytes()), std::pair(1072L, 800L));
  EXPECT_EQ(report.exchange_bytes, 16 + 256 + 256);
  EXPECT_EQ(report.peak_tile_bytes, 1312);
  EXPECT_EQ(std::pair(report.fullest_tile, report.emptiest_tile), std::pair(0, 1));
  EXPECT_EQ(std::pair(report.fewest_partials, report.most_partials), std::pair(2L, 2L));
}

TEST_F(ByHand, Work) {
  const Report report = plan(Target::model(4)).report();
  EXPECT_EQ(report.method, "custom");
  EXPECT_EQ(report.idle_tiles, 2);
  EXPECT_EQ(std::pair(report.per_tile[0].blocks(), report.per_tile[1].tasks), std::pair(5L, 2L));
  // 128, 384, 0 and 0. The mean absolute deviation would be 128.
  EXPECT_EQ(std::pair(report.work.least, report.work.most), std::pair(0L, 384L));
  EXPECT_DOUBLE_EQ(report.work.mean, 128);
  EXPECT_DOUBLE_EQ(report.work.deviation, 128 * std::sqrt(1.5));
  EXPECT_DOUBLE_EQ(report.imbalance, 3);
}

TEST_F(ByHand, Estimate) {
  const Chip chip{
      .clock_hz = 1000, .float32_macs = 8, .exchange_bytes_per_cycle = 2, .bus_tiles = 1};
  const double block = 16 + 16 / 8.0 + 32 * (2 * 16) / 8.0;
  const double receive = 200 + 272 / 2.0;
  const double multiply = 2 * (100 + 256 / 8.0) + 3 * block;
  const double gather = 200 + 256 / 2.0;
  const double reduce = 2 * 20 + 4 * 256 / 8.0;
  EXPECT_DOUBLE_EQ(plan(Target::model(2, chip)).report().estimated_seconds,
                   (receive + multiply + gather + reduce) / 1000);
}

TEST_F(ByHand, HalfTypes) {
  problem.dtype = DType::float16;
  problem.out_dtype = DType::float64;
  EXPECT_EQ(bytes_of(plan().report().per_tile[0]),
            (std::vector<Index>{16, 128, 1024, 256, 0, 0, 256}));
  problem.partial_dtype = DType::float16;
  EXPECT_EQ(bytes_of(plan().report().per_tile[0]),
            (std::vector<Index>{16, 128, 1024, 128, 0, 0, 128}));
}

TEST_F(ByHand, TheEmptiestTileMayBeLarge) {
  problem.size = schedule.boundaries.back() = 1 << 20;
  const Report report = plan().report();
  EXPECT_EQ(report.emptiest_tile, 1);
  EXPECT_GT(report.per_tile[1].peak_bytes(), 256 << 10);
}

TEST_F(ByHand, AScheduleMustFitItsTarget) {
  EXPECT_NO_THROW((void)plan(Target::model(2, {.tile_bytes = 1312})));
  EXPECT_TRUE(refuses<CapacityError>("needs 1312 bytes",
                                     [&] { return plan(Target::model(2, {.tile_bytes = 1311})); }));
  EXPECT_TRUE(refuses<ScheduleError>("has 2 tiles", [&] { return plan(Target::model(1)); }));
}

TEST_F(ByHand, HomesAreValidated) {
  EXPECT_EQ(plan().homes(Operand::rhs), (std::vector{0, 1}));
  schedule.homes.back() = 0;
  EXPECT_TRUE(refuses<ScheduleError>("output 2 is written by tile 1", [&] { return plan(); }));
  schedule.homes.front() = 2;
  EXPECT_TRUE(refuses<ScheduleError>("at home on tile 2 of 2", [&] { return plan(); }));
  schedule.homes.pop_back();
  EXPECT_TRUE(refuses<ScheduleError>("8 entries for 9 blocks", [&] { return plan(); }));
}

TEST_F(ByHand, WithoutHomesDataStaysWithItsUsers) {
  schedule.homes.clear();
  EXPECT_EQ(plan().homes(Operand::lhs), (std::vector{0, 1, 1, 1}));
  EXPECT_EQ(plan().homes(Operand::out), (std::vector{0, 0, 1}));
}

TEST(Report, AccountsForEveryByteOfAnyValidSchedule) {
  Random random(0);
  for (int round = 0; round < 200; ++round) {
    Problem problem = random_problem(random);
    problem.out_dtype = problem.dtype;
    const Plan plan = Plan::from_schedule(problem, Target::cpu(), random_schedule(problem, random));
    Index resident = 0;
    for (const TileReport& tile : plan.report().per_tile) resident += tile.resident_bytes();
    const Pattern& p = problem.pattern;
    const Index sides = p.grid().rows * p.block().rows + p.grid().cols * p.block().cols;
    ASSERT_EQ(resident, size_of(problem.dtype) * (p.num_blocks() * p.block().area() +
                                                  p.num_masks() * sides * problem.size));
  }
}

}  // namespace
}  // namespace tilemul::test
