// int8 matrices, and every kernel for them against exact sums of integers.

#include <cmath>
#include <set>

#include "backend/operands.hpp"
#include "cpu/int8_limits.hpp"
#include "cpu/spmm/executor.hpp"
#include "matrix/grid.hpp"
#include "support/generators.hpp"

namespace tilemul::test {
namespace {

constexpr DType kFloat = DType::float32;

// A third of them at each extreme.
QuantizedMatrix random_integers(const Pattern& pattern, Random& random, bool has_scales = true) {
  std::vector<std::int8_t> values(pattern.num_blocks() * pattern.block().area());
  for (std::int8_t& value : values)
    value = static_cast<std::int8_t>(std::clamp<Index>(uniform(random, -384, 383), -128, 127));
  std::vector<float> scales(pattern.num_masks() * pattern.shape().rows, 1);
  for (float& scale : scales)
    scale /= has_scales ? static_cast<float>(1 << uniform(random, 0, 3)) : 1;
  return {pattern, values, scales};
}

// [tokens, terms]. Each token has one sign, and 252 in each unit, so its scales are exactly 1.
Tensor exact_tokens(Shape shape, Strides strides, Random& random) {
  const Tensor x(kFloat, {shape.rows, shape.cols}, strides);
  for (Index at = 0; at < shape.area(); ++at) {
    const Index size =
        at % shape.cols % 4 == 0 ? 252 : std::clamp<Index>(uniform(random, -99, 350), 0, 252);
    x.set(at, real(at / shape.cols % 2 == 0 ? size : -size));
  }
  return x;
}

// x·Wᵀ. Doubles hold these sums exactly.
std::vector<double> exact_product(const Tensor& x, const QuantizedMatrix& w) {
  const std::vector<double> dense = elements_of(w.dequantize(DType::float64).to_dense().view());
  const std::vector<double> tokens = x.elements();
  const auto [rows, cols] = w.shape();
  std::vector<double> product(x.view().shape[0] * rows);
  for (Index at = 0; at < std::ssize(product); ++at) {
    const double* token = tokens.data() + at / rows * cols;
    product[at] = std::inner_product(token, token + cols, dense.data() + at % rows * cols, 0.0);
  }
  return product;
}

class Int8 : public OnEachBackend {
 protected:
  // With every row of the kernel table that takes the case, on live values and on packed ones.
  std::vector<std::vector<double>> products(const Tensor& x, const QuantizedMatrix& w) {
    const Index size = x.view().shape[0];
    Plan plan({Op::dense_sparse, w.pattern(), size, DType::int8, !w.is_transposed()}, target());
    if (has_random_schedules)
      plan =
          Plan::from_schedule(plan.problem(), target(3), random_schedule(plan.problem(), random));
    const Problem& problem = plan.problem();
    std::vector<std::vector<double>> all;
    for (const cpu::Tiling& tiling :
         cpu::candidate_tilings(canonical_form(problem), plan.target(), size, 1)) {
      if (tiling.by_column() && !tiling.fills_slabs() && size > 20) continue;
      ran.insert(name_of(*tiling.kernel));
      const cpu::SpmmExecutor executor(problem, plan.target(), plan.schedule(), tiling);
      const Array packed = executor.pack(values_of(w), {});
      EXPECT_TRUE(std::ranges::equal(executor.unpack_int8(packed), w.values()));
      // The values end at a guard page too.
      const Tensor guarded(DType::float16, {ceil_div(std::ssize(w.values()), 2)});
      auto* live = static_cast<std::int8_t*>(guarded.view().data) + w.values().size() % 2;
      std::ranges::copy(w.values(), live);
      for (const bool is_packed : {false, true}) {
        const Tensor out(kFloat, {size, w.shape().rows});
        const ConstView values(live, DType::int8, values_of(w).shape);
        ProductCall call = product_call(problem, is_packed ? ConstView(packed.view()) : values,
                                        is_packed, x.view(), out.view(), {});
        call.scales = w.scales().data();
        executor.run(call, {});
        all.push_back(out.elements());
      }
    }
    return all;
  }

  testing::AssertionResult is_exact(const QuantizedMatrix& w, Index size) {
    const Tensor x = exact_tokens({size, w.shape().cols}, pick(random, kAllStrides), random);
    const std::vector<double> expected = exact_product(x, w);
    for (const std::vector<double>& found : products(x, w)) {
      if (found != expected)
        return testing::AssertionFailure() << describe(w.pattern()) << ", size " << size;
    }
    return testing::AssertionSuccess();
  }

  Random random{8};
  bool has_random_schedules = false;
  std::set<std::string> ran;
};

TEST_P(Int8, EveryKernelGivesTheExactSumsOfExtremeValues) {
  for (const Index rows : {1, 2, 3, 4, 7, 8}) {
    for (const Index cols : {1, 2, 3, 4, 6, 8, 36}) {
      const Pattern pattern =
          Pattern::random({3 * rows - (rows > 1 ? 1 : 0), 297 + 4 * rows}, {rows, cols},
                          pick(random, std::array{0.2, 0.5, 1.0}), random());
      for (const Index size : {1, 2, 17, 40, 70})
        ASSERT_TRUE(is_exact(random_integers(pattern, random), size));
    }
  }
  EXPECT_EQ(ran.size(), cpu::spmm_kernels(target().isa, DType::int8).size());
}

TEST_P(Int8, TheTransposeAndPartialBlocksAreExactToo) {
  for (const Shape block : {Shape{1, 1}, Shape{4, 4}, Shape{3, 8}, Shape{8, 5}}) {
    const Pattern pattern = with_random_masks(Pattern::random({301, 30}, block, 0.4), random);
    for (const Index size : {1, 35}) {
      EXPECT_TRUE(is_exact(random_integers(pattern, random, false).transposed(), size));
      EXPECT_TRUE(is_exact(random_integers(pattern, random), size));
    }
  }
}

TEST_P(Int8, ManyBandsAndAPanelTooLongToKeep) {
  EXPECT_TRUE(is_exact(random_integers(Pattern::random({2100, 512}, {4, 4}, 0.05), random), 66));
  EXPECT_TRUE(is_exact(random_integers(Pattern::random({9, 600'000}, {4, 4}, 3e-4), random), 8));
}

// Large blocks leave any number of a span's slabs empty, and whole strips.
TEST_P(Int8, EmptySlabsTallBlocksAndSeveralPanelsAreExact) {
  for (const Shape block : {Shape{32, 64}, {32, 62}, {16, 16}, {48, 30}, {128, 2}, {129, 4}}) {
    for (const double density : {0.1, 0.35, 0.6}) {
      const Pattern pattern = Pattern::random({290, 610}, block, density, random());
      ASSERT_TRUE(is_exact(random_integers(pattern, random), pick(random, std::array{7, 16, 33})));
    }
  }
  EXPECT_TRUE(is_exact(random_integers(Pattern::random({260, 70}, {1, 1}, 0.3), random), 530));
}

TEST_P(Int8, EveryKernelRunsAnySchedule) {
  has_random_schedules = true;
  for (const Shape block : {Shape{1, 1}, {4, 4}, {3, 6}, {16, 8}}) {
    const Pattern pattern = Pattern::random({70, 150}, block, 0.3, random());
    for (int trial = 0; trial < 3; ++trial) {
      ASSERT_TRUE(is_exact(random_integers(pattern, random), 37));
      ASSERT_TRUE(is_exact(random_integers(pattern, random, false).transposed(), 5));
    }
  }
}

// Its weights sum to −32,768, whose negative is no 16-bit number.
TEST_P(Int8, TheLongestSpanOfTheLowestWeightsIsExact) {
  const Pattern pattern = Pattern::random({4, 1024}, {4, 256}, 0.25);
  const std::vector<std::int8_t> lowest(pattern.num_blocks() * pattern.block().area(), -128);
  ASSERT_FALSE(lowest.empty());
  EXPECT_TRUE(is_exact({pattern, lowest, std::vector<float>(4, 1)}, 18));
}

TEST_P(Int8, AllKernelsAndThreadsGiveTheSameBitsAsOnePortableThread) {
  // Three heavy block rows would be dealt more evenly if they were split.
  for (const Shape block : {Shape{4, 4}, {1, 1}, {8, 6}}) {
    const QuantizedMatrix w = random_integers(Pattern::random({24, 2100}, block, 0.5), random);
    const Tensor x(kFloat, {15, 2100});
    x.randomize(random);
    const auto on = [&](const Target& machine) {
      const Tensor out(kFloat, {15, 24});
      Plan({Op::dense_sparse, w.pattern(), 15, DType::int8, true}, machine)
          .run(x.view(), w, out.view());
      return out.elements();
    };
    const std::vector<double> expected = on(Target::cpu(1, available_isas()[0]));
    for (const std::vector<double>& found : products(x, w)) EXPECT_EQ(found, expected);
    for (const int threads : {2, 5}) EXPECT_EQ(on(target(threads)), expected);
  }
}

TEST_P(Int8, APlanOfSingleElementsKeepsNothingForEach) {
  const Pattern pattern = Pattern::random({512, 576}, {1, 1}, 0.5);
  const std::size_t indices = pattern.indices().size_bytes() + pattern.indptr().size_bytes();
  for (const Index size : {1, 512}) {
    const Plan plan({Op::dense_sparse, pattern, size, DType::int8, true}, target());
    EXPECT_LT(plan.memory_bytes() - indices, pattern.num_blocks() / 4);
    EXPECT_NO_THROW(validate(plan.schedule(), plan.problem()));
  }
}

TEST_P(Int8, ASumThatOverflowsInt32IsRight) {
  constexpr Index kTerms = 1 << 17;
  const QuantizedMatrix w(Pattern::random({4, kTerms}, {4, 4}, 1),
                          std::vector<std::int8_t>(4 * kTerms, -128), std::vector<float>(4, 1));
  for (const Index size : {1, 5}) {
    for (const auto& found : products(Tensor(kFloat, {size, kTerms}, std::vector{252.0}), w))
      EXPECT_EQ(found, std::vector(size * 4, -128.0 * 252 * kTerms));
  }
}

TEST_P(Int8, ATokenThatIsNotFiniteGivesNanAndSpoilsNoOther) {
  const QuantizedMatrix w = random_integers(Pattern::random({8, 130}, {4, 4}, 1), random);
  for (const double bad : {NAN, -NAN, INFINITY, -INFINITY}) {
    const Tensor x = exact_tokens({3, 130}, Strides::row_major, random);
    const std::vector<double> expected = exact_product(x, w);
    x.set(130 + pick(random, std::array{0, 70, 129}), bad);
    for (const std::vector<double>& found : products(x, w)) {
      for (int at = 0; at < 24; ++at)
        EXPECT_TRUE(at / 8 == 1 ? std::isnan(found[at]) : found[at] == expected[at]) << bad;
    }
  }
}

TEST_P(Int8, ANanReachesOnlyTheRowsWithABlockInItsSpan) {
  // Rows 0 and 2 have the first span of 128 terms, and rows 1 and 2 the second.
  std::vector<std::uint8_t> mask(Index{4} * 256);
  for (Index at = 0; at < Index{3} * 256; ++at)
    mask[at] = at / 256 == 2 || at / 256 == at % 256 / 128;
  const QuantizedMatrix w = random_integers(Pattern::from_mask(mask, {4, 256}, {1, 1}), random);
  for (const Index span : {0, 1}) {
    const Tensor x = exact_tokens({20, 256}, Strides::row_major, random);
    const std::vector<double> expected = exact_product(x, w);
    x.set(Index{17} * 256 + span * 128, NAN);
    for (const std::vector<double>& found : products(x, w)) {
      for (int at = 0; at < 80; ++at) {
        const bool is_reached = at / 4 == 17 && (at % 4 == 2 || at % 4 == span);
        EXPECT_TRUE(is_reached ? std::isnan(found[at]) : found[at] == expected[at]) << at;
      }
    }
  }
}

TEST_P(Int8, ZerosStayExactAndTinyAndHugeTokensKeepTheirPrecision) {
  const QuantizedMatrix w(Pattern::random({1, 4}, {1, 4}, 1), {1, 0, 0, 100}, {1});
  for (const double size : {0.0, 1e-34, 1.0, 1e36}) {
    const Tensor x(kFloat, {1, 4}, {size, -0.3 * size, 0.5 * size, 0});
    for (const auto& found : products(x, w)) EXPECT_NEAR(found[0], size, 1.3 * size / 252 / 2);
  }
}

TEST_P(Int8, EndsThatLieBetweenTwoStepsDoNotWrap) {
  const QuantizedMatrix w(Pattern::random({4, 2}, {4, 4}, 1), std::vector<std::int8_t>(16, -1),
                          std::vector<float>(4, 1));
  for (int below = 0; below < 252; ++below) {
    const Tensor x(kFloat, {1, 2}, {-0.5 - below, 251.5 - below});
    for (const auto& found : products(x, w)) ASSERT_NEAR(found[0], 2 * below - 251, 1.001);
  }
}

// Each term errs by at most half a step of its token.
TEST_P(Int8, RandomProblemsSchedulesAndEpiloguesFollowTheDequantisedProduct) {
  for (int trial = 0; trial < 150; ++trial) {
    Problem problem = random_problem(random);
    if (problem.op == Op::sampled) continue;
    problem.dtype = DType::int8;
    problem.partial_dtype = problem.out_dtype = kFloat;
    const Plan plan = chance(random, 0.5) ? Plan(problem, target(3))
                                          : Plan::from_schedule(problem, target(3),
                                                                random_schedule(problem, random));
    const QuantizedMatrix w = random_integers(problem.pattern, random);
    const Index inner = canonical_form(problem).shape.cols;
    const bool on_left = problem.op == Op::sparse_dense;
    const Index groups = problem.pattern.num_masks();
    const Tensor x(pick(random, kAllDTypes),
                   {2, groups, on_left ? inner : problem.size, on_left ? problem.size : inner},
                   pick(random, kAllStrides));
    x.randomize(random);
    const Dims shape = plan.result_shape(w, x.view().shape);
    const Tensor bias(kFloat, {shape[-1]});
    bias.randomize(random);
    const Tensor live(kFloat, shape, std::vector{3.0});
    const Tensor bound(kFloat, shape, std::vector{3.0});
    const Epilogue epilogue{
        .alpha = 0.5, .beta = 1, .bias = bias.view(), .activation = Activation::relu};
    Problem floats = plan.problem();
    floats.dtype = kFloat;
    Expected expected = reference_product(floats, w.dequantize(), x.view(), live.view(), epilogue);

    std::vector<std::int8_t> sizes(w.values().begin(), w.values().end());
    for (std::int8_t& size : sizes) size = static_cast<std::int8_t>(-std::abs(size));
    const QuantizedMatrix magnitudes(w.pattern(), sizes, std::vector<float>(w.scales().size(), -1));
    const Tensor half_steps(kFloat, x.view().shape, std::vector{1.001 / 252});
    const std::vector<double> errors =
        reference_product(floats, magnitudes.dequantize(), half_steps.view(), live.view(),
                          {.alpha = 0.5})
            .values;
    for (std::size_t at = 0; at < errors.size(); ++at) expected.tolerances[at] += errors[at];

    on_left ? plan.run(w, x.view(), live.view(), epilogue)
            : plan.run(x.view(), w, live.view(), epilogue);
    plan.bind(w).run(x.view(), bound.view(), epilogue);
    ASSERT_TRUE(matches(live.view(), expected)) << "trial " << trial;
    ASSERT_EQ(bound.elements(), live.elements()) << "trial " << trial;
  }
}

TILEMUL_ON_EACH_BACKEND(Int8);

TEST(Quantized, ARowsLargestBecomes127AndTheRestRoundToNearest) {
  const Tensor dense(kFloat, {3, 3}, {254, -127, 3, 0, 0, 0, -0.5, 0.002, 0.25});
  const QuantizedMatrix w = QuantizedMatrix::from(BlockMatrix::from_dense(dense.view(), {3, 4}));
  EXPECT_TRUE(
      std::ranges::equal(w.values(), std::array{127, -64, 2, 0, 0, 0, 0, 0, -127, 1, 64, 0}));
  EXPECT_TRUE(std::ranges::equal(w.scales(), std::array{2.0F, 0.0F, 0.5F / 127}));
}

TEST(Quantized, ASpanIsWholeBlocksAndUnitsAndShorterWhereThePatternIsDenser) {
  EXPECT_EQ(cpu::blocks_in_span(4, 1), 16);
  EXPECT_EQ(cpu::blocks_in_span(4, 0.5), 32);
  EXPECT_EQ(cpu::blocks_in_span(3, 0.2), 84);
  EXPECT_EQ(cpu::blocks_in_span(1023, 1), 4);
}

TEST(Quantized, WhatItCannotHoldOrRunIsRefused) {
  const Pattern pattern = Pattern::random({1, 2}, {1, 2}, 1);
  const QuantizedMatrix w(pattern, {1, 2}, {1});
  for (const double bad : {double{NAN}, double{INFINITY}, 1e300}) {
    const Tensor values(DType::float64, {1, 1, 2}, {1, bad});
    EXPECT_TRUE(refuses<ArgumentError>("row 0, column 1", [&] {
      QuantizedMatrix::from({pattern, values.view()});
    }));
  }
  EXPECT_TRUE(refuses<ArgumentError>("must be finite", [&] {
    QuantizedMatrix(pattern, {1, 2}, {NAN});
  }));
  EXPECT_TRUE(
      refuses<ShapeError>("there are 1 values", [&] { QuantizedMatrix(pattern, {1}, {1}); }));
  EXPECT_TRUE(refuses<DTypeError>("int8", [&] { return w.dequantize().astype(DType::int8); }));
  EXPECT_TRUE(refuses<DTypeError>("no int8 form", [&] {
    Plan({Op::sampled, pattern, 1, DType::int8});
  }));
  EXPECT_TRUE(refuses<DTypeError>("planned for float32",
                                  [&] { return Plan({.pattern = pattern}).bind(w); }));
  const Tensor x(kFloat, {2});
  const Tensor y(kFloat, {1});
  EXPECT_TRUE(refuses<DeviceError>("CPU alone",
                                   [&] { matmul(w, x.view().on_cuda(), y.view().on_cuda()); }));
  EXPECT_TRUE(refuses<DTypeError>(
      "int8", [&] { matmul(w, View(x.view().data, DType::int8, {2}), y.view()); }));
}

}  // namespace
}  // namespace tilemul::test
