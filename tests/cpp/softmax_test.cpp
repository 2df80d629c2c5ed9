#include <cmath>

#include "matrix/grid.hpp"
#include "matrix/support.hpp"
#include "support/checks.hpp"

namespace tilemul::test {
namespace {

using Values = std::vector<double>;

Values dense_of(const BlockMatrix& matrix) { return elements_of(matrix.to_dense().view()); }

// Calls body(the places of a row's stored, kept elements in the dense form).
template <class Body>
void for_each_row(const BlockMatrix& matrix, Keep keep, const Body& body) {
  const BlockMatrix ones = BlockMatrix::ones(matrix.pattern());
  const Values stored = dense_of(matrix.is_transposed() ? ones.transposed() : ones);
  const auto [rows, cols] = matrix.shape();
  const Index count = matrix.values().shape.without_last(3).product() * std::ssize(stored);
  for (Index first = 0; first < count; first += cols) {
    const Index row = first / cols % rows;
    std::vector<Index> places;
    for (Index col = keep == Keep::upper ? row : 0;
         col < cols && (keep != Keep::lower || col <= row); ++col) {
      if (stored[(first + col) % std::ssize(stored)] != 0) places.push_back(first + col);
    }
    body(places);
  }
}

Expected reference_softmax(const BlockMatrix& scores, Keep keep) {
  const Values x = dense_of(scores);
  Expected y{Values(x.size()), Values(x.size())};
  for_each_row(scores, keep, [&](const std::vector<Index>& row) {
    double most = std::numeric_limits<double>::lowest();
    double total = 0;
    for (const Index at : row) most = std::max(most, x[at]);
    for (const Index at : row) total += std::exp(x[at] - most);
    for (const Index at : row) {
      if (std::isinf(x[at])) continue;
      y.values[at] = std::exp(x[at] - most) / total;
      const double steps = real(std::ssize(row)) + most - x[at] + 8;
      y.tolerances[at] = 2 * steps * roundoff(sum_type(scores.dtype())) * y.values[at] + 1e-37;
    }
  });
  add_rounding(y, scores.dtype());
  return y;
}

Expected reference_gradient(const BlockMatrix& weights, const BlockMatrix& incoming) {
  const Values y = dense_of(weights);
  const Values dy = dense_of(incoming);
  Expected dx{Values(y.size()), Values(y.size())};
  for_each_row(weights, Keep::all, [&](const std::vector<Index>& row) {
    double mean = 0;
    for (const Index at : row) mean += y[at] * dy[at];
    for (const Index at : row) {
      dx.values[at] = y[at] * (dy[at] - mean);
      // The gradients are at most 1, and the weights sum to 1.
      dx.tolerances[at] =
          2 * real(std::ssize(row) + 4) * roundoff(sum_type(weights.dtype())) * y[at];
    }
  });
  add_rounding(dx, weights.dtype());
  return dx;
}

class Softmax : public OnEachBackendAndType {
 protected:
  Tensor random_values(const Pattern& pattern, const Dims& batch, double largest) {
    Tensor values(dtype(), values_shape(batch, pattern), pick(random, kAllStrides));
    const BlockMatrix inside = BlockMatrix::ones(pattern);
    const Values is_inside = elements_of(inside.values());
    for (Index at = 0; at < values.view().shape.product(); ++at) {
      const double value = largest * real(uniform(random, -1000, 1000)) / 1000;
      values.set(at, is_inside[at % std::ssize(is_inside)] != 0 ? value : NAN);
    }
    return values;
  }

  void check(const Pattern& pattern, Keep keep, double largest, const Dims& batch = {},
             bool transposed = false) {
    const auto matrix = [&](const Tensor& values) {
      const BlockMatrix stored(pattern, values.view());
      return transposed ? stored.transposed() : stored;
    };
    const auto normalise = [&](const Tensor& scores, const Tensor& out) {
      on(target(),
         [&](Mirror& there) { softmax(there(matrix(scores)), there(out), keep, target(2)); });
    };
    const auto differentiate = [&](const Tensor& y, const Tensor& dy, const Tensor& out) {
      on(target(), [&](Mirror& there) {
        softmax_grad(there(matrix(y)), there(matrix(dy)), there(out), target(2));
      });
    };
    const Tensor x = random_values(pattern, batch, largest);
    for (Index at = uniform(random, 0, 30); at < x.view().shape.product(); at += 11)
      x.set(at, -INFINITY);
    const Tensor y(dtype(), x.view().shape, pick(random, kAllStrides));
    normalise(x, y);
    ASSERT_TRUE(matches(matrix(y).to_dense().view(), reference_softmax(matrix(x), keep)));
    // A copy has zeros in its padding.
    ASSERT_EQ(y.elements(), elements_of(matrix(y).astype(dtype()).values()));
    normalise(x, x);
    ASSERT_EQ(x.elements(), y.elements());

    const Tensor dy = random_values(pattern, batch, 1);
    differentiate(y, dy, x);
    ASSERT_TRUE(matches(matrix(x).to_dense().view(), reference_gradient(matrix(y), matrix(dy))));
    differentiate(y, dy, dy);
    ASSERT_EQ(dy.elements(), x.elements());
    ASSERT_TRUE(x.gaps_are_untouched() && y.gaps_are_untouched() && dy.gaps_are_untouched());
  }

  Random random{3};
};

TEST_P(Softmax, RandomShapesGroupsAndTriangles) {
  for (int trial = 0; trial < 150 && !HasFailure(); trial += backend().thinning) {
    SCOPED_TRACE(trial);
    Pattern pattern = Pattern::random({uniform(random, 0, 70), uniform(random, 0, 70)},
                                      {uniform(random, 1, 9), uniform(random, 1, 20)},
                                      pick(random, std::array{0.0, 0.2, 0.6, 1.0}), random(),
                                      chance(random, 0.4) ? std::optional(3) : std::nullopt);
    if (chance(random, 0.4)) pattern = with_random_masks(pattern, random);
    check(pattern, pick(random, std::array{Keep::all, Keep::lower, Keep::upper}),
          pick(random, std::array{3, 100}), chance(random, 0.3) ? Dims{2} : Dims{},
          chance(random, 0.3));
  }
}

TEST_P(Softmax, TheCasesOfPopSparse) {
  check(Pattern::random({6, 6}, {2, 2}, 4.0 / 9), Keep::all, 1000);
  // The first row's only block lies wholly above the diagonal.
  check(Pattern::from_bsr({0, 1, 2, 2, 3, 4}, {1, 1, 0, 2}, {2, 3}, {10, 9}), Keep::lower, 3);
  check(Pattern::from_bsr({0, 1, 2, 3, 4}, {1, 1, 0, 2}, {2, 3}, {8, 9}), Keep::lower, 30000);
  check(Pattern::random({8, 9}, {2, 3}, 5.0 / 12), Keep::all, 3);
}

// PopSparse judges a row by one diagonal block, and counts rows on through the groups.
TEST_P(Softmax, EveryGroupHasItsOwnDiagonal) {
  for (const Shape block : {Shape{2, 3}, Shape{6, 2}}) {
    for (const Keep keep : {Keep::lower, Keep::upper})
      check(Pattern::random({12, 12}, block, 0.6, 1, 4), keep, 3);
  }
}

TEST_P(Softmax, TransposedInBlocksOfEverySize) {
  for (const Shape block : {Shape{1, 1}, Shape{1, 5}, Shape{5, 1}, Shape{16, 16}, Shape{3, 40}}) {
    check(Pattern::random({45, 70}, block, 0.6, 1, 2), Keep::lower, 3, {2}, true);
  }
}

TEST_P(Softmax, TransposedAndLargeEnoughForSeveralParts) {
  check(Pattern::random({401, 150}, {1, 1}, 0.9), Keep::upper, 3, {}, true);
  check(patterns::window(500, {7, 4}, {60, 50}), Keep::all, 3, {}, true);
}

TEST_P(Softmax, TransposedIntoAnotherType) {
  const Pattern pattern = Pattern::random({40, 40}, {2, 20}, 0.7);
  const Tensor x = random_values(pattern, {}, 3);
  const BlockMatrix scores = BlockMatrix(pattern, x.view()).transposed();
  for (const DType type : kAllDTypes) {
    const Tensor y(type, x.view().shape);
    on(target(), [&](Mirror& there) { softmax(there(scores), there(y), Keep::all, target()); });
    Expected expected = reference_softmax(scores, Keep::all);
    add_rounding(expected, type);
    EXPECT_TRUE(matches(BlockMatrix(pattern, y.view()).transposed().to_dense().view(), expected));
  }
}

TILEMUL_ON_EACH_BACKEND_AND_TYPE(Softmax);

class SoftmaxByHand : public OnEachBackend {};

TEST_P(SoftmaxByHand, HiddenElementsAreZeroEvenIfNaN) {
  const Pattern pattern = Pattern::random({3, 2}, {3, 2}, 1);
  const Tensor x(DType::float32, {1, 3, 2}, {7, NAN, 5, 5, -INFINITY, -INFINITY});
  const BlockMatrix y(pattern, x.view());
  on(target(), [&](Mirror& there) { softmax(there(y), there(x), Keep::lower, target()); });
  EXPECT_EQ(x.elements(), (Values{1, 0, 0.5, 0.5, 0, 0}));
  const Tensor dy(DType::float32, {1, 3, 2}, {3, NAN, 1, 5, NAN, NAN});
  on(target(), [&](Mirror& there) {
    softmax_grad(there(y), {pattern, there(dy)}, there(dy), target());
  });
  EXPECT_EQ(dy.elements(), (Values{0, 0, -1, 1, 0, 0}));
}

TEST_P(SoftmaxByHand, AKeptNaNSpoilsItsRowAlone) {
  const Tensor x(DType::float32, {1, 2, 2}, {NAN, -INFINITY, 2, 2});
  on(target(), [&](Mirror& there) {
    softmax({Pattern::random({2, 2}, {2, 2}, 1), there(x)}, there(x), Keep::all, target());
  });
  EXPECT_TRUE(std::isnan(x.elements()[0]));
  EXPECT_EQ(x.elements()[3], 0.5);
}

TEST_P(SoftmaxByHand, ColumnsKeepTheirNaNsAndInfinitiesApart) {
  constexpr double kLowest = std::numeric_limits<float>::lowest();
  const Pattern pattern = Pattern::random({2, 4}, {2, 4}, 1);
  const Tensor x(DType::float32, {1, 2, 4},
                 {NAN, -INFINITY, kLowest, 5, 1, -INFINITY, kLowest, -INFINITY});
  const BlockMatrix y = BlockMatrix(pattern, x.view()).transposed();
  on(target(), [&](Mirror& there) { softmax(there(y), there(x), Keep::lower, target()); });
  EXPECT_TRUE(std::isnan(x.elements()[0]));
  x.set(0, 1);
  EXPECT_EQ(x.elements(), (Values{1, 0, 0.5, 1, 0, 0, 0.5, 0}));
  const Tensor dy(DType::float32, {1, 2, 4}, {3, NAN, 1, 7, NAN, NAN, 5, INFINITY});
  on(target(), [&](Mirror& there) {
    softmax_grad(there(y), there(BlockMatrix(pattern, dy.view()).transposed()), there(dy),
                 target());
  });
  EXPECT_EQ(dy.elements(), (Values{0, 0, -1, 0, 0, 0, 1, 0}));
}

TILEMUL_ON_EACH_BACKEND(SoftmaxByHand);

TEST(SoftmaxThreads, ChangeNoBitOfTheColumnsOfAnyMatrixInABatch) {
  // The sums of one such matrix fill the scratch memory, so the batch takes turns.
  const Pattern pattern = patterns::window(200000, {1, 1}, {2, 2});
  Random random;
  const Tensor x(DType::float32, values_shape({2}, pattern));
  x.randomize(random);
  const auto result = [&](const ConstView& values, int threads) {
    const Tensor y(DType::float32, values.shape);
    softmax(BlockMatrix(pattern, values).transposed(), y.view(), Keep::all, Target::cpu(threads));
    return y.elements();
  };
  const Values both = result(x.view(), 3);
  const ConstView second(static_cast<const float*>(x.view().data) + pattern.num_blocks(),
                         values_shape({}, pattern));
  EXPECT_TRUE(std::ranges::equal(std::span(both).subspan(pattern.num_blocks()), result(second, 1)));
}

TEST(SoftmaxErrors, OutIsTheSameMemoryOrOther) {
  const Tensor x(DType::float32, {1, 2, 2});
  const BlockMatrix scores(Pattern::random({2, 2}, {2, 2}, 1), x.view());
  EXPECT_TRUE(refuses<ArgumentError>("out overlaps the scores",
                                     [&] { softmax(scores, x.view().transposed()); }));
  EXPECT_TRUE(refuses<ShapeError>("out has shape", [&] {
    softmax(scores, Tensor(DType::float32, {2, 2}).view());
  }));
}

}  // namespace
}  // namespace tilemul::test
