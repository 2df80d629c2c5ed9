// Callers with threads of their own. `make release-check` runs these under ThreadSanitizer.

#include <thread>

#include "support/checks.hpp"
#include "support/threads.hpp"

namespace tilemul::test {
namespace {

constexpr int kCallers = 8;

void on_own_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int number = 0; number < count; ++number) threads.emplace_back(body, number);
}

std::vector<Plan> threaded_plans() {
  const Pattern pattern = Pattern::random({256, 256}, {8, 8}, 0.4);
  std::vector<Plan> plans;
  for (const Op op : {Op::sparse_dense, Op::dense_sparse, Op::sampled}) {
    plans.emplace_back(Problem{op, pattern, 48}, Target::cpu(4));
    // With partials and reductions.
    plans.emplace_back(Problem{op, pattern, 48}, Target::cpu(4),
                       PlanOptions{.method = "block-naive"});
  }
  return plans;
}

TEST(Threads, ShareOnePlan) {
  for (const Plan& plan : threaded_plans()) {
    ASSERT_GT(plan.schedule().tiles, 1);
    on_own_threads(kCallers, [&](int caller) {
      Random random(caller);
      const Context context{.parallel_for = caller % 2 == 0 ? on_own_threads : ParallelFor()};
      EXPECT_TRUE(runs_right(plan, {.size = 48, .context = context}, random));
    });
  }
}

TEST(Threads, ShareOneCache) {
  PlanCache cache(3);
  on_own_threads(kCallers, [&](int caller) {
    Random random(caller);
    for (int i = 0; i < 50; ++i) {
      const Problem problem{.pattern = Pattern::random({32, 32}, {4, 4}, 0.5, random() % 5),
                            .size = 16};
      const Plan plan = cache.get(problem);
      EXPECT_EQ(plan.problem().pattern, problem.pattern);
      EXPECT_TRUE(runs_right(plan, {.size = 16}, random));
    }
  });
  EXPECT_EQ(cache.statistics().plans, 3U);
}

TEST(Threads, ShareAttentionsOperands) {
  const Tensor x(DType::float32, {1, 2, 256, 16});
  Random random(0);
  x.randomize(random);
  const auto run = [&](const Context& context) {
    const Tensor lse(DType::float32, {1, 2, 256});
    const auto like_x = [&] { return Tensor(DType::float32, x.view().shape); };
    const std::array outs{like_x(), like_x(), like_x(), like_x()};
    const AttentionInputs inputs{x.view(), x.view(), x.view()};
    const AttentionOptions options{.window = {100, 0}};
    attention(inputs, {outs[0].view(), lse.view()}, options, Target::cpu(4), context);
    attention_grad(inputs, {outs[0].view(), lse.view()}, {x.view()},
                   {outs[1].view(), outs[2].view(), outs[3].view()}, options, Target::cpu(4),
                   context);
    return std::array{outs[1].elements(), outs[2].elements(), outs[3].elements()};
  };
  const auto expected = run({.parallel_for = on_own_threads});
  on_own_threads(kCallers, [&](int /*caller*/) {
    EXPECT_EQ(run({.parallel_for = on_own_threads}), expected);
  });
}

TEST(Threads, CallFromInsideAParallelRegion) {
  for (const Plan& plan : threaded_plans()) {
    run_on_threads(3, [&](int caller) {
      Random random(caller);
      EXPECT_TRUE(runs_right(plan, {.size = 48}, random));
    });
  }
}

TEST(Threads, FewerThanPlanned) {
  const ParallelFor backwards_on_one = [](int count, const auto& body) {
    while (count > 0) body(--count);
  };
  Random random(0);
  for (const Plan& plan : threaded_plans())
    EXPECT_TRUE(
        runs_right(plan, {.size = 48, .context = {.parallel_for = backwards_on_one}}, random));
}

}  // namespace
}  // namespace tilemul::test
