// Plans that time their alternatives. Which one wins is the machine's business, so each is checked.

#include "plan/cpu/methods.hpp"
#include "support/generators.hpp"

namespace tilemul::test {
namespace {

TEST(Effort, EveryScheduleOnTrialIsRight) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    Random random(seed);
    const Problem problem = resolved(random_problem(random));
    if (problem.op == Op::sampled || problem.size == 0 || problem.pattern.num_blocks() == 0)
      continue;
    Target target = Target::cpu(4);
    target.l2_bytes = 4096;
    const auto check = [&](Schedule schedule) {
      EXPECT_TRUE(runs_right(Plan::from_schedule(problem, target, std::move(schedule)),
                             random_trial(problem, random), random))
          << "\n  seed " << seed;
    };
    for_other_rows(problem, target, {}, schedule_rows(problem, target, {}), check);
    check(schedule_regrouped(problem, target, {}, 2).value());
  }
}

TEST(Effort, AMeasuredPlanIsRightAndSavedWhole) {
  for (std::uint64_t seed = 0; seed < 25; ++seed) {
    Random random(seed);
    const Problem problem = random_problem(random);
    const Plan plan(problem, Target::cpu(1), {.effort = Effort::measure});
    ASSERT_TRUE(runs_right(plan, random_trial(problem, random), random)) << "\n  seed " << seed;
    const Report loaded = Plan::from_bytes(plan.to_bytes()).report();
    EXPECT_EQ(loaded.details, plan.report().details);
    EXPECT_EQ(loaded.kernel, plan.report().kernel);
  }
}

TEST(Effort, RegroupingGivesRowsThatShareColumnsToOneTask) {
  // Even rows use the left half of the columns, and odd rows the right.
  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  for (std::int32_t row = 0; row < 40; ++row) {
    for (std::int32_t col = 0; col < 8; ++col) indices.push_back(row % 2 * 8 + col);
    indptr.push_back(std::ssize(indices));
  }
  const Problem problem =
      resolved({.pattern = Pattern::from_bsr(indptr, indices, {1, 1}, {40, 16})});
  const Schedule schedule = schedule_regrouped(problem, Target::cpu(2), {}, 2).value();
  ASSERT_EQ(schedule.tasks.size(), 2U);
  for (const Task& task : schedule.tasks) {
    for (Index at = task.blocks.begin; at < task.blocks.end; ++at)
      EXPECT_EQ(indices[schedule.order[at]] / 8, indices[schedule.order[task.blocks.begin]] / 8);
  }
}

TEST(Effort, RegroupingIsLeftOutWhereItCannotPay) {
  const Problem small = resolved({.pattern = Pattern::random({64, 64}, {1, 1}, 0.2), .size = 8});
  EXPECT_FALSE(schedule_regrouped(small, Target::cpu(1), {}, 1));
  // 0.8 million blocks, bisected twelve times.
  const Problem large =
      resolved({.pattern = Pattern::random({4096, 4096}, {1, 1}, 0.05), .size = 8});
  EXPECT_FALSE(schedule_regrouped(large, Target::cpu(4096), {}, 4096));
}

TEST(Effort, AKeptTilingHoldsOnlyWhereTheMachineHasIt) {
  const Problem problem =
      resolved({.pattern = Pattern::random({512, 512}, {8, 8}, 0.2), .size = 256});
  const Target target = Target::cpu(1);
  const Schedule schedule = schedule_rows(problem, target, {});
  const auto vectors = [&](const Details& saved) {
    Planned planned{.details = saved};
    take_measured_from_details(planned);
    return cpu::choose_tiling(canonical_form(problem), target, schedule, planned.measured).vectors;
  };
  const Index usual = vectors({});
  ASSERT_GT(usual, 1);
  const Detail narrow = std::vector<Index>{target.vector_bytes, 1, 0, 1};
  EXPECT_EQ(vectors({{"measured.tiling", narrow}}), 1);
  EXPECT_EQ(vectors({{"measured.tiling", narrow}, {"measured.kernel", std::string("unknown")}}),
            usual);
  for (const Detail& foreign : std::vector<Detail>{
           std::vector<Index>{Index{2} * target.vector_bytes, 1, 0, 1},
           std::vector<Index>{target.vector_bytes, 99, 0, 1}, std::vector<Index>{}, 1.5}) {
    EXPECT_EQ(vectors({{"measured.tiling", foreign}}), usual);
  }
}

}  // namespace
}  // namespace tilemul::test
