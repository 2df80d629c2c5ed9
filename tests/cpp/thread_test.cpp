// Callers with threads of their own. `make release-check` runs these under ThreadSanitizer.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <set>
#include <thread>

#include "support/checks.hpp"
#include "support/threads.hpp"
#include "support/worker_pool.hpp"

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

// The threads that carry a run whose shares all wait for each other.
std::set<std::thread::id> threads_of_a_meeting(WorkerPool& pool, int count) {
  std::vector<std::thread::id> threads(count);
  std::atomic<int> arrived{0};
  pool.run(count, [&](int number) {
    threads[number] = std::this_thread::get_id();
    for (++arrived; arrived < count;) std::this_thread::yield();
  });
  return {threads.begin(), threads.end()};
}

TEST(WorkerPool, DoesEachShareOnceWhetherItsWorkersSpinSleepOrAreLate) {
  WorkerPool pool;
  std::array<int, 6> done{};
  std::array<int, 6> expected{};
  for (int run = 0; run < 3000; ++run) {
    const int count = run % 7;
    pool.run(count, [&](int number) {
      ++done.at(number);
      if (run % 11 == number) std::this_thread::sleep_for(std::chrono::microseconds(60));
    });
    for (int number = 0; number < count; ++number) ++expected.at(number);
    ASSERT_EQ(done, expected);
    if (run % 500 == 0) pool.stop();
  }
}

TEST(WorkerPool, RunsSharesAtOnceOnTheSameThreadsEachTime) {
  WorkerPool pool;
  const std::set<std::thread::id> threads = threads_of_a_meeting(pool, 4);
  EXPECT_EQ(threads.size(), 4U);
  EXPECT_EQ(threads_of_a_meeting(pool, 4), threads);
}

TEST(WorkerPool, KeepsANestedRunOnItsCaller) {
  std::atomic<int> done{0};
  WorkerPool::here().run(3, [&](int /*outer*/) {
    EXPECT_EQ(available_threads(), 1);
    WorkerPool::here().run(4, [&, caller = std::this_thread::get_id()](int /*inner*/) {
      done += std::this_thread::get_id() == caller ? 1 : 0;
    });
  });
  EXPECT_EQ(done, 12);
  EXPECT_FALSE(WorkerPool::is_running());
}

TEST(WorkerPool, HasWorkersOnBothSidesOfAFork) {
  threads_of_a_meeting(WorkerPool::here(), 3);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);
    _exit(static_cast<int>(threads_of_a_meeting(WorkerPool::here(), 3).size()));
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 3);
  EXPECT_EQ(threads_of_a_meeting(WorkerPool::here(), 3).size(), 3U);
}

}  // namespace
}  // namespace tilemul::test
