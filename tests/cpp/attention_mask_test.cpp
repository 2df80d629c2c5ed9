// What a mask hides reaches nothing, and a finite mask hides nothing.

#include <cmath>

#include "matrix/grid.hpp"
#include "support/attention_operands.hpp"
#include "support/attention_reference.hpp"
#include "support/checks.hpp"
#include "support/numbers.hpp"

namespace tilemul::test {
namespace {

using Values = std::vector<double>;

void fill(const Tensor& tensor, double value) {
  for (Index at = 0; at < tensor.view().shape.product(); ++at) tensor.set(at, value);
}

testing::AssertionResult all_near(const Tensor& tensor, double value, double tolerance) {
  const std::size_t count = tensor.elements().size();
  return matches(tensor.view(), {Values(count, value), Values(count, tolerance)});
}

// Where `expected` is finite, the bits of `clean`, which had no NaN or ∞ among its inputs.
testing::AssertionResult is_spoilt_only_as(const Values& expected, const Values& found,
                                           const Values& clean) {
  for (std::size_t at = 0; at < found.size(); ++at) {
    if (std::isfinite(expected[at]) ? found[at] == clean[at] : !std::isfinite(found[at])) continue;
    return testing::AssertionFailure() << "element " << at << " is " << found[at] << ", was "
                                       << clean[at] << ", and should be " << expected[at];
  }
  return testing::AssertionSuccess();
}

class AttentionMask : public OnEachBackendAndType {
 protected:
  static Pattern full(const Sizes& sizes) {
    return Pattern::random({sizes.queries, sizes.keys}, {32, 8}, 1);
  }

  // From slightly too large for a log-sum-exp to the largest of the type.
  static Values large_numbers() {
    if (dtype() == DType::float16) return {1e3, 65504};
    const double largest =
        dtype() == DType::float64 ? std::numeric_limits<double>::max() : 0x1.fep127;
    return {1e4, 1e9, largest};
  }

  // Equal scores in each row, so every weight is 1 / keys. The values sum to 2 × keys.
  static void expect_equal_weights(const Operands& x, const AttentionOptions& options) {
    const Index queries = x.q.view().shape[2];
    const Index keys = x.k.view().shape[2];
    fill(x.v, 1);
    x.v.set(0, real(keys));
    x.v.set(keys - 1, 2);
    fill(x.dout, 1);
    fill(x.dlse, 0);
    x.run(options, target(2));
    // The totals are exact. The logarithm of one, below 16, has an absolute error of 16 roundoffs.
    const double unit = real(queries + 32) * roundoff(sum_type(dtype())) + 2 * roundoff(dtype());
    EXPECT_TRUE(all_near(x.out, 2, 2 * unit));
    EXPECT_TRUE(all_near(x.dv, real(queries) / real(keys), unit * real(queries) / real(keys)));
  }

  // One element of each input in turn. The reference says what that may reach.
  void check_spoiling(const Sizes& sizes, AttentionOptions options) {
    options.q_offset.resize(1, 0);
    options.key_starts.resize(1, 0);
    options.key_lengths.resize(1, sizes.keys);
    const Operands x(dtype(), sizes, random, true);
    const Tensor dbias(dtype(), options.bias ? options.bias->values().shape : Dims{0});
    const auto results = [&] {
      x.run(options, target(2), {}, options.bias ? std::optional(dbias.view()) : std::nullopt);
      std::vector all{x.out.elements(), x.dq.elements(), x.dk.elements(), x.dv.elements()};
      if (options.bias) {
        all.push_back(elements_of(BlockMatrix(full(sizes), dbias.view()).to_dense().view()));
      }
      return all;
    };
    const std::vector<Values> clean = results();
    for (const Tensor* input : {&x.q, &x.k, &x.v, &x.dout, &x.dlse}) {
      const Index at = uniform(random, 0, input->view().shape.product() - 1);
      const double before = input->elements()[at];
      input->set(at, input != &x.q && input != &x.k && chance(random, 0.5) ? INFINITY : NAN);
      const ExpectedAttention expected =
          reference_attention(x.inputs(), options, x.dout.view(), x.dlse.view());
      const std::array wanted{&expected.out, &expected.dq, &expected.dk, &expected.dv,
                              &expected.dbias};
      const std::vector<Values> found = results();
      for (std::size_t i = 0; i < found.size(); ++i) {
        ASSERT_TRUE(is_spoilt_only_as(wanted.at(i)->values, found[i], clean[i]))
            << "input " << input - &x.q << ", result " << i;
      }
      input->set(at, before);
    }
  }

  Random random{9};
};

TEST_P(AttentionMask, AFiniteBiasOnAWholeRowLeavesItsWeights) {
  // The second has its keys split into parts.
  for (const Sizes& sizes : {Sizes{.queries = 64, .keys = 64}, Sizes{.queries = 2, .keys = 2304}}) {
    const Operands x(dtype(), sizes, random, true);
    fill(x.q, 0);
    const Tensor bias(dtype(), values_shape({}, full(sizes)));
    for (const double size : large_numbers()) {
      SCOPED_TRACE(size);
      fill(bias, -size);
      expect_equal_weights(x, {.bias = BlockMatrix(full(sizes), bias.view())});
    }
  }
}

TEST_P(AttentionMask, PartsOfUnequalSizeAreMergedByTheirTotals) {
  const Sizes sizes{.queries = 1, .keys = 2304};
  const Operands x(dtype(), sizes, random, true);
  fill(x.q, 0);
  fill(x.v, 0);
  x.v.set(sizes.keys - 1, 256);
  const Pattern pattern = Pattern::random({1, sizes.keys}, {1, 8}, 1);
  const Tensor bias(dtype(), values_shape({}, pattern), Values{-large_numbers().back()});
  for (Index key = 1; key <= sizes.keys - 256; ++key) bias.set(key, -INFINITY);
  x.run({.bias = BlockMatrix(pattern, bias.view())}, target(2));
  EXPECT_TRUE(all_near(x.out, 1, 4 * roundoff(dtype())));
}

TEST_P(AttentionMask, ABiasOfDoublesStaysFinite) {
  const Sizes sizes{.queries = 4, .keys = 4};
  const Operands x(dtype(), sizes, random, true);
  fill(x.q, 0);
  const Tensor bias(DType::float64, values_shape({}, full(sizes)), Values{-1e300});
  expect_equal_weights(x, {.bias = BlockMatrix(full(sizes), bias.view())});
}

TEST_P(AttentionMask, HugeEqualScoresShareTheWeight) {
  // A GPU sums rows of the second depth in several slabs.
  for (const Index depth : {8, 200}) {
    for (const Index queries : {1, 20}) {
      const Operands x(dtype(), {.queries = queries, .keys = 16, .depth = depth}, random, true);
      const Values row = x.k.elements();
      for (Index at = 0; at < 16 * depth; ++at) x.k.set(at, 30000 * row[at % depth]);
      for (Index at = 0; at < queries * depth; ++at) x.q.set(at, 30001 * row[at % depth]);
      expect_equal_weights(x, {});
    }
  }
}

TEST_P(AttentionMask, OneHugeScoreTakesAllWeightAndHasNoSlope) {
  const Operands x(dtype(), {.queries = 1, .keys = 70, .depth = 1, .width = 9}, random, true);
  fill(x.q, 1000);
  x.k.set(66, 1000);
  fill(x.dlse, 0);
  x.run({}, target());
  EXPECT_TRUE(all_near(x.dq, 0, 0));
  EXPECT_TRUE(all_near(x.dk, 0, 0));
  Values dv(Index{70} * 9);
  std::ranges::copy(x.dout.elements(), dv.begin() + Index{66} * 9);
  EXPECT_EQ(x.dv.elements(), dv);
}

TEST_P(AttentionMask, WhatIsHiddenReachesNothing) {
  for (int trial = 0; trial < 28 && !HasFailure(); trial += backend().thinning) {
    SCOPED_TRACE(trial);
    const Sizes sizes{1,
                      uniform(random, 1, 2),
                      1,
                      uniform(random, 1, trial % 3 == 1 ? 4 : 70),
                      uniform(random, 1, 80),
                      uniform(random, 1, 20),
                      uniform(random, 1, 20)};
    AttentionOptions options{.key_starts = {uniform(random, 0, sizes.keys / 4)}};
    if (trial % 4 != 0) options.window = {uniform(random, 0, 30), uniform(random, 0, 2)};
    const Tensor bias(dtype(), values_shape({}, full(sizes)));
    bias.randomize(random);
    for (Index at = 0; at < bias.view().shape.product(); at += uniform(random, 1, 2)) {
      bias.set(at, -INFINITY);
    }
    if (trial % 2 == 0) {
      options.bias = BlockMatrix(full(sizes), bias.view());
    } else if (chance(random, 0.6)) {
      options.pattern = with_random_masks(full(sizes), random);
    }
    check_spoiling(sizes, options);
  }
}

TEST_P(AttentionMask, WhatIsHiddenReachesNothingInLongOrWideRows) {
  check_spoiling({1, 1, 1, 12, 12, 136, 72}, {.causal = Causal::at_offset});
  const Sizes sizes{.queries = 2, .keys = 2100};
  const Tensor bias(dtype(), values_shape({}, full(sizes)), Values{-INFINITY});
  for (const Index key : {0, 1000, 2099}) bias.set(key / 8 * 256 + key % 8, 0);
  check_spoiling(sizes, {.bias = BlockMatrix(full(sizes), bias.view())});
}

TEST_P(AttentionMask, AFiniteBiasDoesNotHideANaN) {
  const Sizes sizes{.queries = 1, .keys = 130};
  const Pattern pattern = Pattern::random({1, 130}, {1, 1}, 1);
  for (const Index key : {0, 129}) {
    const Operands x(dtype(), sizes, random, true);
    const Tensor bias(dtype(), {130, 1, 1}, Values{-60000});
    bias.set(70, 0);
    x.v.set(key, NAN);
    x.run({.bias = BlockMatrix(pattern, bias.view())}, target());
    EXPECT_TRUE(std::isnan(x.out.elements()[0]));
    EXPECT_TRUE(std::isnan(x.dq.elements()[0]));
  }
}

TILEMUL_ON_EACH_BACKEND_AND_TYPE(AttentionMask);

}  // namespace
}  // namespace tilemul::test
