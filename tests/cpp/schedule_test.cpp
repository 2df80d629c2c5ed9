#include <numeric>
#include <thread>

#include "support/generators.hpp"

namespace tilemul::test {
namespace {

// Row 0 is split between two tiles, row 1 is empty, and row 2 is written and then added to.
struct Validator : testing::Test {
  Problem problem{Op::sparse_dense, Pattern::from_bsr({0, 2, 2, 4}, {0, 1, 0, 1}, {2, 2}, {6, 4}),
                  32};
  Schedule good{.tiles = 2,
                .passes = 2,
                .order = {0, 1, 2, 3},
                .boundaries = {0, 16, 32},
                .tasks = {{{0, 1}, {0, 2}, 0, 0, Sink::partial},
                          {{1, 2}, {0, 2}, 1, 0, Sink::partial},
                          {{2, 3}, {0, 2}, 0, 0, Sink::write},
                          {{3, 4}, {0, 2}, 1, 1, Sink::add}},
                .reductions = {{{0, 1}, {0, 2}, {0, 2}}, {{1, 2}, {0, 2}}},
                .sources = {0, 1}};

  testing::AssertionResult finds(std::string_view fault,
                                 const std::function<void(Schedule&)>& edit) {
    Schedule edited = good;
    edit(edited);
    return refuses<ScheduleError>(
        fault, [&] { return Plan::from_schedule(problem, Target::cpu(), edited); });
  }
};

TEST_F(Validator, AcceptsAndRunsAHandMadeSchedule) {
  const Plan plan = Plan::from_schedule(problem, Target::cpu(), good);
  Random random(0);
  for (const Index size : {1, 32, 100}) {
    EXPECT_TRUE(runs_right(
        plan, {.size = size, .epilogue = {.alpha = 2, .beta = 1, .activation = Activation::relu}},
        random));
  }
}

TEST_F(Validator, FindsFaultsOfForm) {
  EXPECT_TRUE(finds("tiles is 0", [](Schedule& s) { s.tiles = 0; }));
  EXPECT_TRUE(finds("grain is 0", [](Schedule& s) { s.grain = 0; }));
  EXPECT_TRUE(finds("number of pieces", [](Schedule& s) { s.boundaries.clear(); }));
  EXPECT_TRUE(finds("boundaries", [](Schedule& s) { s.boundaries = {0, 40, 32}; }));
  EXPECT_TRUE(finds("no permutation", [](Schedule& s) { s.order[1] = 0; }));
  EXPECT_TRUE(finds("3 entries for 4", [](Schedule& s) { s.order.pop_back(); }));
  EXPECT_TRUE(finds("task 3 has blocks [3, 5)", [](Schedule& s) { s.tasks[3].blocks.end = 5; }));
  EXPECT_TRUE(finds("tile 2 of 2", [](Schedule& s) { s.tasks[0].tile = 2; }));
  EXPECT_TRUE(finds("pass -1", [](Schedule& s) { s.reductions[1].pass = -1; }));
  EXPECT_TRUE(finds("impossible sink", [](Schedule& s) { s.reductions[0].sink = Sink::partial; }));
}

TEST_F(Validator, FindsWorkThatIsLostOrRepeated) {
  EXPECT_TRUE(finds("block 3 is computed never in piece 1",
                    [](Schedule& s) { s.tasks[3].pieces.end = 1; }));
  EXPECT_TRUE(finds("block 2 is computed more than once",
                    [](Schedule& s) { s.tasks[3].blocks.begin = 2; }));
  EXPECT_TRUE(
      finds("partial 1 is reduced never", [](Schedule& s) { s.reductions[0].sources.end = 1; }));
  EXPECT_TRUE(finds("partial 0 is reduced more than once", [](Schedule& s) { s.sources[1] = 0; }));
  EXPECT_TRUE(finds("no task makes", [](Schedule& s) { s.sources[1] = 2; }));
  EXPECT_TRUE(finds("belongs to output 0", [](Schedule& s) { s.reductions[0].outputs = {1, 2}; }));
  EXPECT_TRUE(finds("made in pass 0", [](Schedule& s) { s.reductions[0].pass = 1; }));
  EXPECT_TRUE(finds("output 1 is written never", [](Schedule& s) { s.reductions.pop_back(); }));
  EXPECT_TRUE(finds("output 2 is written more than once",
                    [](Schedule& s) { s.tasks[3].sink = Sink::write; }));
  EXPECT_TRUE(finds("twice in one pass", [](Schedule& s) { s.tasks[3].pass = 0; }));
  EXPECT_TRUE(finds("before it is written",
                    [](Schedule& s) { std::swap(s.tasks[2].pass, s.tasks[3].pass); }));
}

TEST(ValidatorProperty, AnEditedScheduleIsRefusedOrStillRight) {
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 1500; ++seed) {
    Random random(seed);
    const Problem problem = random_problem(random);
    Schedule schedule = random_schedule(problem, random);
    std::vector<Index*> fields;
    for (Task& t : schedule.tasks)
      fields.insert(fields.end(), {&t.blocks.begin, &t.blocks.end, &t.pieces.begin, &t.pieces.end});
    if (!schedule.reductions.empty()) {
      Reduction& r = schedule.reductions[uniform(random, 0, std::ssize(schedule.reductions) - 1)];
      fields.insert(fields.end(), {&r.outputs.begin, &r.outputs.end, &r.pieces.end,
                                   &r.sources.begin, &r.sources.end});
    }
    if (chance(random, 0.5)) {
      *pick(random, fields) += pick(random, std::array{-1, 1});
    } else {
      Task& task = schedule.tasks[uniform(random, 0, std::ssize(schedule.tasks) - 1)];
      task.sink = static_cast<Sink>(uniform(random, 0, 2));
      task.pass = static_cast<int>(uniform(random, 0, schedule.passes - 1));
    }
    try {
      const Plan plan = Plan::from_schedule(problem, Target::cpu(), schedule);
      ASSERT_TRUE(runs_right(plan, {.size = problem.size}, random)) << "\n  seed " << seed;
    } catch (const ScheduleError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 750);
  EXPECT_LT(refused, 1400);
}

TEST(Extent, ScalesAndRoundsToTheGrain) {
  const Schedule schedule{.boundaries = {0, 16, 48, 64}};
  EXPECT_EQ(schedule.extent({1, 2}, 64), (Range{16, 48}));
  EXPECT_EQ(schedule.extent({1, 3}, 100), (Range{32, 100}));
  EXPECT_EQ(schedule.extent({0, 1}, 5), (Range{0, 0}));
  EXPECT_EQ(schedule.extent({2, 3}, 5), (Range{0, 5}));
  EXPECT_EQ(schedule.extent({0, 3}, kMaxSide), (Range{0, kMaxSide}));
}

double imbalance(const Schedule& schedule) {
  std::vector<double> work(schedule.tiles);
  for (const Task& task : schedule.tasks) {
    work[task.tile] += static_cast<double>(
        task.blocks.size() * schedule.extent(task.pieces, schedule.boundaries.back()).size());
  }
  return *std::max_element(work.begin(), work.end()) * schedule.tiles /
         std::accumulate(work.begin(), work.end(), 0.0);
}

TEST(RowsMethod, SplitsARowThatIsTooHeavyForOneThread) {
  std::vector<std::uint8_t> mask = Pattern::random({16, 2048}, {1, 1}, 0.02).to_mask();
  std::fill_n(mask.begin() + 5 * Index{2048}, 2048, 1);
  const Pattern pattern = Pattern::from_mask(mask, {16, 2048}, {16, 16});
  Random random(0);
  for (const int threads : {2, 3, 7}) {
    const Plan plan({Op::sparse_dense, pattern, 1}, Target::cpu(threads));
    const Schedule& schedule = plan.schedule();
    EXPECT_EQ(schedule.tiles, threads);
    EXPECT_GE(schedule.sources.size(), 2U);
    EXPECT_LT(imbalance(schedule), 1.05);
    EXPECT_TRUE(
        runs_right(plan, {.size = 1, .epilogue = {.activation = Activation::gelu}}, random));
  }
}

TEST(RowsMethod, BalancesManyThreads) {
  for (const Op op : {Op::sparse_dense, Op::dense_sparse, Op::sampled}) {
    for (const Index side : {1, 16}) {
      const Plan plan({op, Pattern::random({2048, 2048}, {side, side}, 0.1), 256}, Target::cpu(64));
      EXPECT_EQ(plan.schedule().tiles, 64);
      EXPECT_LT(imbalance(plan.schedule()), 1.1);
    }
  }
}

TEST(RowsMethod, SharesTheInnerDimensionOfASingleBlock) {
  const Plan plan({.op = Op::sampled,
                   .pattern = Pattern::random({30, 31}, {32, 32}, 1),
                   .size = 5000,
                   .keep = Keep::lower},
                  Target::cpu(4));
  EXPECT_EQ(plan.schedule().tasks.size(), 4U);
  Random random(0);
  for (const Index size : {3, 900, 5000}) EXPECT_TRUE(runs_right(plan, {.size = size}, random));
}

TEST(RowsMethod, WakesNoThreadsForASmallProduct) {
  EXPECT_EQ(Plan({Op::sparse_dense, Pattern::random({64, 64}, {1, 1}, 0.1), 1}, Target::cpu(8))
                .schedule()
                .tiles,
            1);
}

TEST(Context, WorkersMayTakeUpEachOthersPanelsAtAnyBand) {
  Random random(0);
  for (const Index side : {1, 8}) {
    const Plan plan({Op::sparse_dense, Pattern::random({1500, 300}, {side, side}, 0.3, 0, 2), 150},
                    Target::cpu(4));
    ASSERT_EQ(plan.schedule().tiles, 4);
    // More threads than cores, started one by one, leave some far behind the others.
    const ParallelFor on_new_threads = [](int count, const std::function<void(int)>& body) {
      std::vector<std::jthread> threads;
      threads.reserve(count);
      for (int worker = 0; worker < count; ++worker) threads.emplace_back(body, worker);
    };
    for (int repeat = 0; repeat < 3; ++repeat) {
      EXPECT_TRUE(
          runs_right(plan, {.size = 150, .context = {.parallel_for = on_new_threads}}, random));
    }
  }
}

TEST(Context, TheCallersParallelForGivesTheSameBitsInAnyOrder) {
  const Pattern pattern = Pattern::random({500, 400}, {4, 4}, 0.2);
  Random random(0);
  const Tensor x(DType::float32, {400, 70});
  x.randomize(random);
  const BoundProduct bound = Plan({Op::sparse_dense, pattern, 70}, Target::cpu(5))
                                 .bind(BlockMatrix::ones(pattern, DType::float32));
  const Tensor threaded(DType::float32, {500, 70});
  bound.run(x.view(), threaded.view());

  int workers = 0;
  const Tensor backwards(DType::float32, {500, 70});
  bound.run(x.view(), backwards.view(), {}, {.parallel_for = [&](int count, const auto& body) {
              workers = count;
              while (count > 0) body(--count);
            }});
  EXPECT_EQ(workers, 5);
  EXPECT_EQ(backwards.elements(), threaded.elements());
}

}  // namespace
}  // namespace tilemul::test
