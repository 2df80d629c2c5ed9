// Thread blocks that take several block rows.

#include "support/generators.hpp"

namespace tilemul::test {
namespace {

constexpr std::array kContiguous{Strides::row_major, Strides::column_major};
constexpr std::array kHalves{DType::float16, DType::bfloat16};

class GpuBand : public OnEachBackend {
 protected:
  static bool has_bands(const Plan& plan) {
    return plan.report().kernel.find("band") != std::string::npos;
  }

  Random random{7};
};

TEST_P(GpuBand, EveryCellWithEveryLayoutOfItsFactors) {
  int count = 0;
  for (const Index side : {16, 32}) {
    const Pattern pattern = Pattern::random({408, 192}, {side, side}, 0.2, side);
    for (const Strides first : kContiguous) {
      for (const Strides second : kContiguous) {
        const DType dtype = kHalves[count++ / 2 % 2];
        const Plan plan({Op::sparse_dense, pattern, 136, dtype}, target(), {.bands = 1});
        ASSERT_TRUE(has_bands(plan));
        ASSERT_TRUE(runs_right(plan, {136, first, second, kContiguous[count % 2]}, random));
      }
    }
  }
}

TEST_P(GpuBand, AColumnWithMoreCellsThanAStepHolds) {
  for (const Index side : {16, 32}) {
    const Plan plan({Op::sparse_dense, Pattern::random({384, 96}, {side, side}, 1), 8, kHalves[0]},
                    target(), {.bands = 1});
    EXPECT_TRUE(runs_right(plan, {.size = 8}, random));
  }
}

TEST_P(GpuBand, RandomProblems) {
  for (int trial = 0; trial < 300; trial += GetParam().thinning) {
    Problem problem = random_problem(random);
    if (problem.op == Op::sampled) continue;
    const auto side = [&] { return 16 * pick(random, std::array{1, 1, 2, 2, 3, 4, 8}); };
    const Shape block{side(), side()};
    const auto length = [&](Index step) { return step * uniform(random, 1, 256 / step); };
    const Index step = pick(random, std::array{8, 32, 64, 64});
    problem.pattern = Pattern::random({length(step), length(step)}, block, 0.4, random(),
                                      problem.pattern.groups());
    problem.size = 8 * uniform(random, 1, 20);
    problem.dtype = pick(random, kHalves);
    problem.partial_dtype.reset();
    const Plan plan(problem, target(2), {.bands = uniform(random, 1, 3)});
    ASSERT_TRUE(runs_right(plan, random_trial(problem, random), random)) << "\n  trial " << trial;
  }
}

TEST_P(GpuBand, RowsThatEndInsideACopy) {
  const Pattern pattern = Pattern::random({53, 64}, {16, 16}, 0.7);
  for (const Op op : {Op::sparse_dense, Op::dense_sparse}) {
    const Plan plan({op, pattern, 45, kHalves[1], op == Op::dense_sparse}, target(), {.bands = 1});
    ASSERT_TRUE(has_bands(plan));
    EXPECT_TRUE(runs_right(
        plan, {45, Strides::row_major, Strides::aligned_rows, Strides::aligned_rows}, random));
  }
}

TEST_P(GpuBand, ThePlannerTakesThemOnlyWhereTheyPay) {
  const auto planned = [](double density, Index size) {
    const Pattern pattern = Pattern::random({2048, 2048}, {16, 16}, density);
    return Plan({Op::sparse_dense, pattern, size, kHalves[1]}, target(132));
  };
  EXPECT_TRUE(has_bands(planned(0.25, 8192)));
  EXPECT_FALSE(has_bands(planned(0.25, 16)));
}

TILEMUL_ON_EACH_BACKEND(GpuBand);

}  // namespace
}  // namespace tilemul::test
