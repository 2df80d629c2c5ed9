// Calls that end in the middle: for want of memory, or at the caller's word.

#include <thread>

#include "support/allocations.hpp"
#include "support/generators.hpp"
#include "support/threads.hpp"

namespace tilemul::test {
namespace {

constexpr DType kHalf = DType::float16;

// Fails each allocation of `action` in turn, and returns how many there were. It may do without
// `spare` of them.
template <class Action>
long fail_each_allocation(const Action& action, int spare = 0) {
  action();
  for (long number = 1;; ++number) {
    const long live = live_bytes;
    thread_allocations.until_failure = number;
    bool has_thrown = false;
    try {
      action();
    } catch (const std::bad_alloc&) {
      has_thrown = true;
    }
    const bool has_failed = std::exchange(thread_allocations.until_failure, 0) == 0;
    const long leaked = live_bytes - live;
    EXPECT_EQ(leaked, 0) << "allocation " << number;
    if (has_failed && !has_thrown) --spare;
    EXPECT_GE(spare, 0) << "allocation " << number;
    if (!has_failed || testing::Test::HasFailure()) return number - 1;
  }
}

TEST(NoMemory, InPlanningByAnyMethod) {
  const Pattern pattern = Pattern::random({12, 16}, {4, 4}, 0.5);
  for (const std::string_view method : method_names()) {
    for (const Op op : {Op::dense_sparse, Op::sampled}) {
      SCOPED_TRACE(method);
      EXPECT_GT(fail_each_allocation([&] {
                  const Plan plan({op, pattern, 32}, Target::model(3, {}),
                                  {.method = std::string(method)});
                  static_cast<void>(plan.report());
                }),
                50);
    }
  }
}

TEST(NoMemory, InSavingAndLoadingAPlan) {
  const Plan plan({Op::sparse_dense, Pattern::random({64, 64}, {1, 1}, 0.6), 32}, Target::cpu(4));
  EXPECT_GT(fail_each_allocation([&] { Plan::from_bytes(plan.to_bytes(), "a"); }), 50);
}

TEST(NoMemory, InReading) {
  const std::array<std::pair<const char*, TextFormat>, 2> files{
      {{"%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 1D0\n3 3 2",
        TextFormat::matrix_market},
       {"2, 3, 3\n0 2 3\n2 0 1", TextFormat::smtx}}};
  // shrink_to_fit may fail without a word.
  for (const auto& file : files)
    EXPECT_GT(fail_each_allocation([&] { parse(file.first, file.second, "a"); }, 2), 20);
  EXPECT_GT(fail_each_allocation(
                [] {
                  parse("1 2 0 1", TextFormat::mask, "a", {Shape{2, 2}});
                },
                2),
            5);
}

TEST(NoMemory, LeavesACacheUsable) {
  const Problem problem{Op::sparse_dense, Pattern::random({32, 32}, {4, 4}, 0.5), 16};
  EXPECT_GT(fail_each_allocation([&] {
              PlanCache cache(1);
              try {
                cache.get(problem);
              } catch (const std::bad_alloc&) {
                cache.get(problem);
                EXPECT_EQ(cache.statistics().plans, 1U);
                throw;
              }
            }),
            20);
}

TEST(NoMemory, OnAWorkerThatReadsOrConvertsComesOutAfterAllHaveEnded) {
  std::atomic<int> calls = 0;
  const auto body = [&](int number) {
    ++calls;
    if (number > 0) throw std::bad_alloc();
  };
  EXPECT_THROW(run_and_rethrow(4, body), std::bad_alloc);
  EXPECT_EQ(calls, 4);
}

// An exception out of a parallel region would end the program, so workers must allocate nothing.
TEST(NoMemory, InRunningOnThreads) {
  const Pattern pattern = Pattern::random({256, 256}, {8, 8}, 0.3);
  const BlockMatrix w = BlockMatrix::ones(pattern, kHalf);
  const Tensor x(kHalf, {1, 1, 256, 256}, std::vector{1.0});
  const std::array<Tensor, 4> outs{Tensor(kHalf, x.view().shape), Tensor(kHalf, x.view().shape),
                                   Tensor(kHalf, x.view().shape), Tensor(kHalf, x.view().shape)};
  const Tensor lse(DType::float32, {1, 1, 256});
  const Tensor blocks(kHalf, w.values().shape);
  const Target target = Target::cpu(4);
  const Plan product({Op::dense_sparse, pattern, 256, kHalf}, target);
  const Plan sampled({Op::sampled, pattern, 256, kHalf}, target);
  long regions = 0;
  long in_regions = 0;
  const Context context{.parallel_for = [&](int count, const auto& body) {
    const long before = allocations;
    for (int worker = 0; worker < count; ++worker) body(worker);
    ++regions;
    in_regions += allocations - before;
  }};
  const AttentionInputs inputs{x.view(), x.view(), x.view()};
  const AttentionOptions options{.pattern = pattern};
  const AttentionResults<View> outputs{outs[0].view(), lse.view()};
  EXPECT_GT(fail_each_allocation([&] {
              product.run(x.view(), w, outs[0].view(), {}, context);
              product.bind(w).run(x.view(), outs[0].view(), {}, context);
              sampled.run(x.view(), x.view(), blocks.view(), {.sum_batch = true}, context);
              softmax(w, blocks.view(), Keep::all, target, context);
              attention(inputs, outputs, options, target, context);
              attention_grad(inputs, {outs[0].view(), lse.view()}, {x.view()},
                             {outs[1].view(), outs[2].view(), outs[3].view()}, options, target,
                             context);
            }),
            6);
  EXPECT_GT(regions, 6);
  EXPECT_EQ(in_regions, 0);
}

TEST(Interruption, EndsPlanningByAnyMethodAndLeavesNothing) {
  struct Stop {};
  const Pattern pattern = Pattern::random({1024, 1024}, {1, 1}, 0.1);
  const Target target = Target::model(8, {});
  static int checks_left = 0;
  set_interrupt_check([] {
    if (--checks_left == 0) throw Stop{};
  });
  for (const std::string_view method : method_names()) {
    for (const int checks : {1, 3, 9, 27}) {
      checks_left = checks;
      const long live = live_bytes;
      bool has_stopped = false;
      try {
        const Plan plan({Op::sparse_dense, pattern, 16}, target, {.method = std::string(method)});
      } catch (const Stop&) {
        has_stopped = true;
      }
      const long leaked = live_bytes - live;
      EXPECT_EQ(leaked, 0) << method;
      EXPECT_EQ(has_stopped, checks_left <= 0) << method;
      EXPECT_LT(checks_left, checks) << method;
      if (!has_stopped) break;
    }
  }
  set_interrupt_check(nullptr);
}

TEST(Interruption, EndsLongRunsOnAnyNumberOfThreadsAndLeavesThemUsable) {
  struct Stop {};
  constexpr Index kSide = 1024;
  const Pattern pattern = Pattern::random({kSide, kSide}, {32, 32}, 1);
  const Tensor x(DType::float32, {kSide, kSide}, std::vector{1.0});
  const Tensor values(DType::float32, {pattern.num_blocks(), 32, 32}, std::vector{1.0});
  const BlockMatrix matrix(pattern, values.view());
  for (const int threads : {1, 2}) {
    const Target target = Target::cpu(threads, Isa::portable);
    const Plan plan({Op::sparse_dense, pattern, kSide}, target);
    const Tensor out(DType::float32, {kSide, kSide}, std::vector{0.0});
    const auto whole = [&] {
      const auto* first = static_cast<const float*>(out.view().data);
      return std::count(first, first + kSide * kSide, float{kSide}) == kSide * kSide;
    };
    // Checks are some milliseconds apart, even across calls.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    set_interrupt_check([] { throw Stop{}; });
    EXPECT_THROW(plan.run(matrix, x.view(), out.view()), Stop);
    set_interrupt_check(nullptr);
    EXPECT_TRUE(threads > 1 || !whole());
    plan.run(matrix, x.view(), out.view());
    EXPECT_TRUE(whole());
  }
}

TEST(LongUse, HoldsNoMoreMemoryAfterManyPatterns) {
  const Tensor x(DType::float32, {16, 2}, std::vector{1.0});
  const Tensor out(DType::float32, {16, 2});
  std::uint64_t seed = 0;
  const auto live_after = [&](Index calls) {
    for (Index call = 0; call < calls; ++call) {
      matmul(BlockMatrix::ones(Pattern::random({16, 16}, {2, 2}, 0.5, ++seed), DType::float32),
             x.view(), out.view());
    }
    return static_cast<double>(live_bytes);
  };
  const double with_a_full_cache = live_after(2000);
  EXPECT_LT(live_after(100'000), 1.02 * with_a_full_cache);
}

}  // namespace
}  // namespace tilemul::test
