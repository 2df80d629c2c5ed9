#include "support/checks.hpp"

namespace tilemul::test {
namespace {

Problem problem_of(std::uint64_t seed) {
  return {
      .pattern = Pattern::random({32, 32}, {4, 4}, 0.5, seed), .size = 16, .dtype = DType::float16};
}

bool same(const Plan& a, const Plan& b) { return &a.schedule() == &b.schedule(); }

TEST(PlanCache, EqualRequestsShareAPlan) {
  PlanCache cache(4);
  Problem spelled_out = problem_of(0);
  spelled_out.out_dtype = DType::float16;
  EXPECT_TRUE(same(cache.get(problem_of(0)), cache.get(spelled_out)));
  EXPECT_EQ(cache.statistics().hits, 1U);
  EXPECT_EQ(cache.statistics().misses, 1U);
}

TEST(PlanCache, EverythingThatShapesAPlanIsInTheKey) {
  PlanCache cache(100);
  const Problem base = problem_of(0);
  const std::vector<std::function<void(Problem&, Target&, PlanOptions&)>> edits{
      [](auto&, auto&, auto&) {},
      [](Problem& p, auto&, auto&) { p.op = Op::dense_sparse; },
      [](Problem& p, auto&, auto&) { p.pattern = problem_of(1).pattern; },
      [](Problem& p, auto&, auto&) { p.size = 17; },
      [](Problem& p, auto&, auto&) { p.dtype = DType::bfloat16; },
      [](Problem& p, auto&, auto&) { p.transpose = true; },
      [](Problem& p, auto&, auto&) { p.out_dtype = DType::float32; },
      [](Problem& p, auto&, auto&) { p.partial_dtype = DType::float16; },
      [](Problem& p, auto&, auto&) { p.op = Op::sampled; },
      [](Problem& p, auto&, auto&) { p.op = Op::sampled, p.keep = Keep::lower; },
      [](auto&, Target& t, auto&) { ++t.tiles; },
      [](auto&, Target& t, auto&) { t.l2_bytes /= 2; },
      [](auto&, auto&, PlanOptions& o) { o.grain = 8; },
      [](auto&, auto&, PlanOptions& o) { o.tasks_per_tile = 3; },
  };
  for (const auto& edit : edits) {
    Problem problem = base;
    Target target = Target::cpu();
    PlanOptions options;
    edit(problem, target, options);
    cache.get(problem, target, options);
  }
  EXPECT_EQ(cache.statistics().plans, edits.size());
}

TEST(PlanCache, TheSharedOneLetsALargePlanGoWithItsPattern) {
  PlanCache& cache = PlanCache::shared();
  cache.clear();
  std::optional<Problem> problem{{.pattern = Pattern::random({4096, 4096}, {1, 1}, 0.15)}};
  std::optional<Pattern> other_handle = problem->pattern;
  const Plan held = cache.get(*problem);
  problem.reset();
  EXPECT_EQ(cache.statistics().plans, 1U);
  const Index num_blocks = other_handle->num_blocks();
  other_handle.reset();
  EXPECT_EQ(cache.statistics().plans, 0U);
  EXPECT_EQ(cache.statistics().bytes, 0U);
  EXPECT_EQ(held.problem().pattern.num_blocks(), num_blocks);
}

TEST(PlanCache, TheSharedOneKeepsAFewSmallPlansForPatternsThatAreMadeAgain) {
  PlanCache& cache = PlanCache::shared();
  cache.clear();
  for (int step = 0; step < 3; ++step) cache.get(problem_of(0));
  EXPECT_EQ(cache.statistics().misses, 1U);
  const Problem alive = problem_of(0);
  const Plan plan = cache.get(alive);
  for (int seed = 0; seed < 12; ++seed)
    cache.get({.pattern = Pattern::random({2048, 2048}, {1, 1}, 0.05, seed)});
  EXPECT_LE(cache.statistics().bytes, (std::size_t{8} << 20) + plan.memory_bytes());
  EXPECT_TRUE(same(cache.get(alive), plan));
}

TEST(PlanCache, DropsTheLeastRecentlyUsed) {
  PlanCache cache(2);
  const Plan first = cache.get(problem_of(1));
  const Plan second = cache.get(problem_of(2));
  cache.get(problem_of(1));
  cache.get(problem_of(3));
  EXPECT_TRUE(same(cache.get(problem_of(1)), first));
  EXPECT_FALSE(same(cache.get(problem_of(2)), second));
  EXPECT_EQ(cache.statistics().plans, 2U);
  cache.clear();
  EXPECT_EQ(cache.statistics().bytes, 0U);
}

TEST(PlanCache, IsBoundedInBytes) {
  const std::size_t budget = 10 * Plan(problem_of(0)).memory_bytes();
  PlanCache cache(1000, budget);
  for (std::uint64_t seed = 0; seed < 50; ++seed) cache.get(problem_of(seed));
  EXPECT_LE(cache.statistics().bytes, budget);
  EXPECT_GE(cache.statistics().plans, 8U);
}

}  // namespace
}  // namespace tilemul::test
