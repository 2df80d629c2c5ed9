#include <thread>

#include "support/allocations.hpp"
#include "support/generators.hpp"

namespace tilemul::test {
namespace {

constexpr DType kHalf = DType::float16;

TEST(Workspace, IsEnoughForAnyRun) {
  for (std::uint64_t seed = 0; seed < 600; ++seed) {
    Random random(seed);
    const Problem problem = random_problem(random);
    const Plan plan = seed % 2 == 0 ? Plan(problem)
                                    : Plan::from_schedule(problem, Target::cpu(),
                                                          random_schedule(problem, random));
    Trial trial = random_trial(problem, random);
    constexpr Index kMostSummed = 6;
    // Full of NaN, misaligned, and ending at a guard page.
    const Index bytes = static_cast<Index>(
        plan.workspace_bytes(trial.size * (trial.epilogue.sum_batch ? kMostSummed : 1)));
    const Tensor memory(kHalf, {(bytes + 1) / 2});
    trial.context.workspace = {static_cast<std::byte*>(memory.view().data),
                               static_cast<std::size_t>(bytes)};
    ASSERT_TRUE(runs_right(plan, trial, random)) << "\n  seed " << seed;
  }
}

TEST(Workspace, WithOneARunAllocatesNothing) {
  const Pattern pattern = Pattern::random({256, 256}, {8, 8}, 0.3);
  const BlockMatrix w = BlockMatrix::ones(pattern, kHalf);
  const Tensor x(kHalf, {2, 256, 256}, std::vector{1.0});
  const Tensor out(kHalf, {2, 256, 256});
  const Tensor blocks(kHalf, {2, pattern.num_blocks(), 8, 8});
  const Plan product({Op::dense_sparse, pattern, 256, kHalf});
  const Plan sampled({Op::sampled, pattern, 256, kHalf});
  const BoundProduct bound = product.bind(w);
  std::vector<std::byte> memory(
      std::max(product.workspace_bytes(256), sampled.workspace_bytes(256)));
  const Context context{.workspace = memory};

  const long before = allocations;
  product.run(x.view(), w, out.view(), {.activation = Activation::gelu}, context);
  bound.run(x.view(), out.view(), {}, context);
  sampled.run(x.view(), x.view(), blocks.view(), {}, context);
  EXPECT_EQ(allocations, before);
  // On a thread that has kept no scratch memory from an earlier run.
  std::thread([&] {
    bound.run(x.view(), out.view());
    EXPECT_GT(thread_allocations.bytes, 0);
  }).join();
}

TEST(Workspace, TheCallerLeavesEachWorkersPartUntouched) {
  const Pattern pattern = Pattern::random({512, 512}, {16, 16}, 0.3);
  const Plan plan({Op::dense_sparse, pattern, 512, kHalf}, Target::cpu(8));
  const BoundProduct bound = plan.bind(BlockMatrix::ones(pattern, kHalf));
  const Tensor x(kHalf, {512, 512}, std::vector{1.0});
  const Tensor out(kHalf, {512, 512});
  constexpr std::byte kFresh{0xA5};
  std::vector<std::byte> memory(plan.workspace_bytes(512), kFresh);
  int workers = 0;
  bound.run(x.view(), out.view(), {},
            {.workspace = memory,
             .parallel_for = [&](int count, const auto& /*body*/) { workers = count; }});
  ASSERT_EQ(workers, 8);
  constexpr Index kPage = 4096;
  ASSERT_GT(std::ssize(memory), 8 * kPage);
  EXPECT_EQ(std::count(memory.begin() + kPage, memory.end(), kFresh), std::ssize(memory) - kPage);
}

TEST(Workspace, StaysBelowTheDenseOperandsPlusEightMegabytesAThread) {
  struct Case {
    Shape shape;
    Index block;
    double density;
  };
  for (const Case& c : {Case{{4096, 4096}, 1, 0.02}, Case{{4096, 4096}, 16, 0.5},
                        Case{{1024, 65536}, 16, 0.03}, Case{{1 << 20, 1 << 20}, 1, 1e-7},
                        Case{{64, 1 << 21}, 3, 1e-3}, Case{{2048, 2048}, 512, 1}}) {
    const Pattern pattern = Pattern::random(c.shape, {c.block, c.block}, c.density);
    for (const Op op : {Op::sparse_dense, Op::dense_sparse, Op::sampled}) {
      for (const Index size : {1, 17, 512}) {
        const Plan plan({op, pattern, size, kHalf}, Target::cpu(2));
        const Index bound = (c.shape.rows + c.shape.cols) * size * 4 + Index{2} * 8'000'000;
        EXPECT_LT(plan.workspace_bytes(size), static_cast<std::size_t>(bound))
            << name(op) << " " << c.block << " " << size;
      }
    }
  }
}

}  // namespace
}  // namespace tilemul::test
