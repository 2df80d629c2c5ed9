// Each kernel of the products around the edges of its tiles, and the schedules made for them.

#include "cuda/model/tiling.hpp"
#include "support/generators.hpp"

namespace tilemul::test {
namespace {

constexpr std::array kOps{Op::sparse_dense, Op::dense_sparse, Op::sampled};
constexpr std::array kContiguous{Strides::row_major, Strides::column_major};

class GpuProduct : public OnEachBackendAndType {
 protected:
  static GpuTiling tiling_of(const Plan& plan) {
    const CanonicalProblem form = canonical_form(plan.problem());
    return plan.problem().op == Op::sampled
               ? choose_sampled_gpu_tiling(form)
               : choose_gpu_tiling(form, plan.problem().size, plan.target().tiles);
  }

  Random random{5};
};

TEST_P(GpuProduct, EveryTileWithEveryLayoutOfItsFactors) {
  const bool is_half = size_of(dtype()) == 2;
  for (const Index rows : is_half ? std::array{16, 32, 64, 128} : std::array{8, 16, 32, 64}) {
    // A stored block is whole, and the others end at a multiple of 16 bytes.
    const Pattern pattern = Pattern::from_bsr({0, 2, 3}, {0, 1, 1}, {rows, 48}, {rows + 8, 72});
    for (const Op op : {Op::sparse_dense, Op::sampled}) {
      const Plan plan({op, pattern, op == Op::sampled ? 40 : 136, dtype()}, target());
      ASSERT_EQ(tiling_of(plan).rows, rows);
      ASSERT_EQ(tiling_of(plan).kernel, is_half ? GpuKernel::tensor : GpuKernel::fma);
      for (const Strides first : kContiguous) {
        for (const Strides second : kContiguous) {
          ASSERT_TRUE(runs_right(
              plan, {plan.problem().size, first, second, pick(random, kContiguous)}, random));
        }
      }
    }
  }
}

TEST_P(GpuProduct, RandomProblemsInBlocksOfSixteens) {
  for (int trial = 0; trial < 400; trial += backend().thinning) {
    Problem problem = random_problem(random);
    const Shape block{16 * pick(random, std::array{1, 2, 3, 4, 7, 9}),
                      16 * pick(random, std::array{1, 1, 2, 3, 9})};
    const Index step = chance(random, 0.6) ? 8 : 1;
    const auto length = [&](Index most) { return step * uniform(random, 1, most / step); };
    problem.pattern = Pattern::random({length(block.rows + 40), length(block.cols + 140)}, block,
                                      0.7, random(), problem.pattern.groups());
    problem.size = length(150);
    problem.dtype = dtype();
    problem.partial_dtype = chance(random, 0.2) ? dtype() : sum_type(dtype());
    const Plan plan = chance(random, 0.5) ? Plan(problem, target(2))
                                          : Plan::from_schedule(problem, target(),
                                                                random_schedule(problem, random));
    ASSERT_TRUE(runs_right(plan, random_trial(problem, random), random)) << "\n  trial " << trial;
  }
}

// Whole 16 bytes lie behind the last element of each row, and hold NaN.
TEST_P(GpuProduct, AlignedRowsThatEndInsideACopy) {
  const Pattern pattern = Pattern::random({21, 37}, {16, 16}, 1);
  for (const Op op : kOps) {
    const Plan plan({op, pattern, 45, dtype()}, target());
    const Strides values = op == Op::sampled ? Strides::aligned_rows : Strides::row_major;
    EXPECT_TRUE(
        runs_right(plan, {45, values, Strides::aligned_rows, Strides::aligned_rows}, random));
  }
}

TEST_P(GpuProduct, SumsLongerThanTheListOfSlices) {
  for (const Op op : {Op::sparse_dense, Op::sampled}) {
    const bool sampled = op == Op::sampled;
    const Problem problem{op, Pattern::random({16, sampled ? 16 : 3400}, {16, 16}, 1),
                          sampled ? 1096 : 8, dtype()};
    const Index blocks = problem.pattern.num_blocks();
    Schedule whole{.boundaries = {0, problem.size}, .tasks = {{{0, blocks}, {0, 1}}}};
    for (Index block = 0; block < blocks; ++block) whole.order.push_back(block);
    EXPECT_TRUE(runs_right(Plan::from_schedule(problem, target(), whole),
                           {.size = problem.size,
                            .first_batch = sampled ? Dims{3} : Dims{},
                            .epilogue = {.sum_batch = sampled}},
                           random));
  }
}

TEST_P(GpuProduct, MorePanelsThanStartTogether) {
  const Plan plan({Op::dense_sparse, Pattern::random({16, 32}, {16, 16}, 1), 650, dtype()},
                  target());
  EXPECT_TRUE(runs_right(plan, {.size = 650}, random));
}

TEST_P(GpuProduct, ThinBlocksAndVectorsWithEveryTeam) {
  int count = 0;
  for (const Shape block : {Shape{1, 1}, Shape{2, 5}, Shape{3, 3}, Shape{4, 40}, Shape{18, 16}}) {
    for (const Index size : {1, 2, 3, 7, 33, 64, 131}) {
      for (const Op op : kOps) {
        if (++count % backend().thinning != 0) continue;
        const Pattern pattern =
            Pattern::random({2 * block.rows + 3, 170}, block, size == 2 ? 0.05 : 0.8, random());
        ASSERT_TRUE(
            runs_right(Plan({op, pattern, size, dtype(), op == Op::dense_sparse}, target(2)),
                       {.size = size, .second = pick(random, kContiguous)}, random));
      }
    }
  }
}

TEST_P(GpuProduct, DecodingReadsWholeRunsOrElements) {
  for (const Index cols : {176, 171}) {
    const Pattern pattern = Pattern::random({37, cols}, {6, 16}, 0.8);
    for (const Index size : {1, 3}) {
      const Plan plan({Op::dense_sparse, pattern, size, dtype(), true}, target(2));
      ASSERT_EQ(tiling_of(plan).run * size_of(dtype()), 16);
      for (const Strides dense : {Strides::row_major, Strides::aligned_rows, Strides::every_other})
        EXPECT_TRUE(runs_right(plan, {.size = size, .second = dense}, random));
    }
  }
}

TEST_P(GpuProduct, TheLongestBlockSides) {
  for (const Shape block : {Shape{1024, 16}, Shape{16, 1024}}) {
    const Pattern pattern = Pattern::random(block, block, 1);
    for (const Op op : {Op::sparse_dense, Op::sampled}) {
      EXPECT_TRUE(runs_right(Plan({op, pattern, 8, dtype()}, target()), {.size = 8}, random));
    }
  }
}

// One row holds most of the blocks.
Pattern lopsided(Shape block) {
  const Index cols = 2048 / block.cols;
  std::vector<std::uint8_t> mask(5 * cols);
  for (const auto& [row, count] : {Shape{0, 1}, Shape{1, 3}, Shape{3, cols}, Shape{4, 2}}) {
    std::fill_n(mask.begin() + row * cols, count, 1);
  }
  return Pattern::from_mask(mask, {5, cols}, block);
}

TEST_P(GpuProduct, HeavyRowsGoFirstAndTheHeaviestAreSplit) {
  const Plan plan({Op::sparse_dense, lopsided({16, 16}), 16, dtype()}, target(8));
  std::vector<Index> lengths;
  for (const Task& task : plan.schedule().tasks) lengths.push_back(task.blocks.size());
  EXPECT_EQ(lengths, (std::vector<Index>{32, 32, 32, 32, 3, 2, 1}));
  EXPECT_EQ(plan.report().most_partials, 4);
  EXPECT_GT(plan.report().estimated_seconds, 0);
  EXPECT_TRUE(runs_right(plan,
                         {.size = 16,
                          .second_batch = {2},
                          .epilogue = {.beta = 1, .activation = Activation::gelu},
                          .bias = Trial::Bias::by_row},
                         random));

  const Plan thin({Op::sparse_dense, lopsided({1, 1}), 1, dtype()}, target(8));
  EXPECT_GT(thin.report().most_partials, 1);
  EXPECT_TRUE(runs_right(thin, {.size = 1}, random));
}

TEST_P(GpuProduct, AFewSampledBlocksShareOutALongSum) {
  for (const Index side : {2, 16}) {
    const Plan plan({Op::sampled,
                     Pattern::random({2 * side, 2 * side}, {side, side}, 1),
                     2100,
                     dtype(),
                     false,
                     {},
                     {},
                     Keep::lower},
                    target(8));
    EXPECT_GT(plan.report().most_partials, 1);
    EXPECT_TRUE(runs_right(
        plan, {.size = 350, .first_batch = {3}, .epilogue = {.beta = 1, .sum_batch = true}},
        random));
  }
}

TILEMUL_ON_EACH_BACKEND_AND_TYPE(GpuProduct);

class GpuPlan : public OnEachBackend {
 protected:
  Random random{6};
};

TEST_P(GpuPlan, EveryMethodRuns) {
  const Pattern pattern = Pattern::random({40, 48}, {8, 8}, 0.5);
  for (const std::string_view method : method_names()) {
    for (const Op op : kOps) {
      const Plan plan({op, pattern, 40}, target(3), {.method = std::string(method), .passes = 2});
      EXPECT_TRUE(runs_right(plan, {.size = 40}, random)) << method;
    }
  }
}

TEST_P(GpuPlan, ASavedOneStaysOnTheGpu) {
  const Plan plan({Op::sparse_dense, lopsided({16, 16}), 16}, target(8));
  const Plan loaded = Plan::from_bytes(plan.to_bytes());
  EXPECT_TRUE(loaded.target().gpu);
  EXPECT_EQ(loaded.schedule(), plan.schedule());
  EXPECT_TRUE(runs_right(loaded, {.size = 16}, random));
}

TEST_P(GpuPlan, MoreMatricesThanAGridHas) {
  const Plan plan({Op::sparse_dense, Pattern::random({1, 1}, {1, 1}, 1), 1}, target());
  const Tensor values(DType::float32, {65'540, 1, 1, 1});
  values.randomize(random);
  const Tensor one(DType::float32, {1}, std::vector{1.0});
  const Tensor out(DType::float32, {65'540, 1});
  on(target(), [&](Mirror& there) {
    plan.run({plan.problem().pattern, there(values)}, there(one), there(out));
  });
  EXPECT_EQ(out.elements(), values.elements());
}

TEST_P(GpuPlan, OffsetsPassThirtyTwoBits) {
  constexpr DType kHalf = DType::bfloat16;
  constexpr Index kStride = Index{1} << 30;
  const Array memory =
      Array::uninitialized_on_cuda(kHalf, {2 * kStride + 64}, target().gpu->device);
  const auto at = [&](Index element) {
    return static_cast<BFloat16*>(memory.view().data) + element;
  };
  const auto far = [&](Index first, const Dims& shape, const Dims& strides) {
    return View(at(first), shape, strides).on_cuda(memory.view().device);
  };
  const Tensor row(kHalf, {16}, std::vector{2.0});
  for (Index i = 0; i < 3; ++i) copy_bytes(at(i * kStride), row.view().data, 32);
  const auto last_row = [&] {
    const Tensor found(kHalf, {16});
    copy_bytes(found.view().data, at(2 * kStride + 32), 32);
    return found.elements();
  };
  const View x = far(0, {3, 16}, {kStride, 1});
  for (const Index side : {1, 8, 16}) {
    const BlockMatrix w = BlockMatrix::ones(Pattern::random({3, 3}, {side, side}, 1), kHalf);
    const Tensor sampled(kHalf, w.values().shape);
    on(target(), [&](Mirror& there) {
      matmul(there(w), x, far(32, {3, 16}, {kStride, 1}), {.alpha = static_cast<double>(side)});
      sampled_matmul(x, x.transposed(), w.pattern(), there(sampled));
    });
    EXPECT_EQ(last_row(), std::vector(16, 6.0 * static_cast<double>(side)));
    on(target(), [&](Mirror& there) {
      matmul(x.transposed(), there(w), far(32, {16, 3}, {1, kStride}), {.alpha = -1});
    });
    EXPECT_EQ(last_row(), std::vector(16, -6.0));
    EXPECT_EQ(elements_of(BlockMatrix(w.pattern(), sampled.view()).to_dense().view()),
              std::vector(9, 64.0));
  }
  const View tokens = far(0, {1, 1, 3, 16}, {0, 0, kStride, 1});
  const View result = far(32, tokens.shape, tokens.strides);
  const Tensor lse(DType::float32, {1, 1, 3});
  const Tensor dq(kHalf, tokens.shape);
  const Tensor dk(kHalf, tokens.shape);
  on(target(), [&](Mirror& there) {
    attention({tokens, tokens, tokens}, {result, there(lse)}, {.window = {0, 0}});
    EXPECT_EQ(last_row(), row.elements());
    copy_bytes(at(2 * kStride + 32), Tensor(kHalf, {16}, std::vector{0.0}).view().data, 32);
    attention_grad({tokens, tokens, tokens}, {tokens, there(lse)}, {tokens},
                   {there(dq), there(dk), result}, {.window = {0, 0}});
  });
  EXPECT_EQ(last_row(), row.elements());
  softmax({Pattern::random({3, 16}, {1, 16}, 1), far(0, {3, 1, 16}, {kStride, 16, 1})},
          far(32, {3, 1, 16}, {kStride, 16, 1}));
  EXPECT_EQ(last_row(), std::vector(16, 0.0625));
}

TILEMUL_ON_EACH_BACKEND(GpuPlan);

}  // namespace
}  // namespace tilemul::test
