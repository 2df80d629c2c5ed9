// What the three products mean, on every back end.

#include <cmath>

#include "support/generators.hpp"

namespace tilemul::test {
namespace {

class Product : public OnEachBackendAndType {
 protected:
  Random random{1};
};

TEST_P(Product, EveryConversionWithEveryLayout) {
  const Pattern pattern = Pattern::random({83, 85}, {4, 4}, 0.3 / backend().thinning);
  for (const Op op : {Op::sparse_dense, Op::dense_sparse, Op::sampled}) {
    for (const DType out_dtype : kAllDTypes) {
      const Plan plan({op, pattern, 35, dtype(), false, out_dtype}, target());
      for (const Strides strides : kAllStrides) {
        ASSERT_TRUE(runs_right(plan, {35, strides, strides, strides}, random));
      }
    }
  }
}

TEST_P(Product, ActivationsOverTheirWholeRange) {
  std::vector<double> inputs{0, 1e-4, 1e-20, 50, 87, 88, 100, 1000, 60000};
  for (int i = 1; i < 1500; ++i) inputs.push_back(i / 100.0);
  const Index count = std::ssize(inputs);
  const Tensor x(dtype(), {1, count}, inputs);
  const Tensor signs(dtype(), {2, 1, 1}, {1, -1});
  const BlockMatrix sparse(Pattern::random({2, 1}, {1, 1}, 1), signs.view());
  const Plan plan({Op::sparse_dense, sparse.pattern(), count, dtype(), false, sum_type(dtype())},
                  target());
  for (const Activation activation :
       {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    const Tensor out(sum_type(dtype()), {2, count});
    const Epilogue epilogue{.activation = activation};
    const auto run = [&](const Tensor& dense) {
      on(plan.target(),
         [&](Mirror& there) { plan.run(there(sparse), there(dense), there(out), epilogue); });
    };
    run(x);
    EXPECT_TRUE(matches(out.view(),
                        reference_product(plan.problem(), sparse, x.view(), out.view(), epilogue)))
        << name(activation);

    const Tensor not_numbers(dtype(), {1, count});
    run(not_numbers);
    for (const double value : out.elements()) ASSERT_TRUE(std::isnan(value)) << name(activation);
  }
}

TEST_P(Product, ANaNThatMeetsNoBlockReachesNoOutput) {
  for (const Index side : {1, 2, 3, 4, 6, 16}) {
    const std::vector<std::uint8_t> mask{1, 0, 1, 0, 0, 0, 0, 0, 1};
    const Pattern pattern = Pattern::from_mask(mask, {3, 3}, {side, side});
    for (const Index size : {1, 20}) {
      const Tensor x(dtype(), {3 * side, size}, std::vector{1.0});
      for (Index at = side * size; at < 2 * side * size; ++at) x.set(at, NAN);
      const Tensor out(dtype(), {3 * side, size});
      const BlockMatrix ones = BlockMatrix::ones(pattern, dtype());
      on(target(), [&](Mirror& there) {
        Plan({Op::sparse_dense, pattern, size, dtype()}, target())
            .run(there(ones), there(x), there(out));
      });
      std::vector<double> expected;
      for (const Index blocks : {2, 0, 1})
        expected.insert(expected.end(), side * size, static_cast<double>(blocks * side));
      EXPECT_EQ(out.elements(), expected);
    }
  }
}

class Property : public OnEachBackend {};

TEST_P(Property, DefaultSchedulesAreRight) {
  for (std::uint64_t seed = 0; seed < 700; seed += GetParam().thinning) {
    Random random(seed);
    const Problem problem = random_problem(random);
    const Plan plan(problem, target(static_cast<int>(uniform(random, 1, 9))),
                    {.grain = pick(random, std::array<Index, 3>{1, 16, 16})});
    ASSERT_TRUE(runs_right(plan, random_trial(problem, random), random)) << "\n  seed " << seed;
  }
}

testing::AssertionResult runs_right_anyhow(const Problem& problem, Target target, Trial trial,
                                           Random& random) {
  if (chance(random, 0.5)) target.l1_bytes = target.l2_bytes = 4096;
  const Plan plan = Plan::from_schedule(problem, target, random_schedule(problem, random));
  const CanonicalProblem form = canonical_form(problem);
  if (!target.gpu) {
    trial.tiling = pick(random, cpu::candidate_tilings(form, target, problem.size, 1));
    trial.sampled_kernel =
        pick(random, cpu::candidate_sampled_tilings(form, target, problem.size)).kernel;
  }
  return runs_right(plan, trial, random);
}

TEST_P(Property, AnyValidScheduleIsRightWithAnyTiling) {
  for (std::uint64_t seed = 1000; seed < 2200; seed += GetParam().thinning) {
    Random random(seed);
    const Problem problem = random_problem(random);
    const Trial trial = random_trial(problem, random);
    ASSERT_TRUE(runs_right_anyhow(problem, target(3), trial, random)) << "\n  seed " << seed;
  }
}

TEST_P(Property, AnAbsentElementMeetsNoInfinity) {
  for (std::uint64_t seed = 3000; seed < 4000; seed += GetParam().thinning) {
    Random random(seed);
    Problem problem = random_problem(random);
    if (problem.op == Op::sampled) continue;
    problem.pattern = with_random_masks(problem.pattern, random);
    Trial trial = random_trial(problem, random);
    trial.non_finite = pick(random, std::array{1, 4, 40});
    // At −∞, the others are 0 or NaN by their formula.
    if (trial.epilogue.activation != Activation::none) trial.epilogue.activation = Activation::relu;
    ASSERT_TRUE(chance(random, 0.5) ? runs_right(Plan(problem, target(3)), trial, random)
                                    : runs_right_anyhow(problem, target(3), trial, random))
        << "\n  seed " << seed;
  }
}

TILEMUL_ON_EACH_BACKEND_AND_TYPE(Product);
TILEMUL_ON_EACH_BACKEND(Property);

}  // namespace
}  // namespace tilemul::test
