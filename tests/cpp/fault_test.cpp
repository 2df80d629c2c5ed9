// Kinds of fault that other sparse libraries have had, on every back end.

#include <cmath>

#include "support/checks.hpp"

namespace tilemul::test {
namespace {

constexpr DType kFloat = DType::float32;
using Values = std::vector<double>;

class ProductFault : public OnEachBackend {
 protected:
  static void multiply(const BlockMatrix& w, const Tensor& x, const Tensor& out) {
    on(target(), [&](Mirror& there) { matmul(there(w), there(x), there(out)); });
  }
  static void sample(const Tensor& lhs, const Tensor& rhs, const Pattern& pattern,
                     const Tensor& out, Keep keep = Keep::all, const Epilogue& epilogue = {}) {
    on(target(), [&](Mirror& there) {
      sampled_matmul(there(lhs), there(rhs), pattern, there(out), keep, epilogue);
    });
  }
};

TEST_P(ProductFault, AnEmptyRowIsZeroAfterARunWithInfinities) {
  const BlockMatrix w =
      BlockMatrix::ones(Pattern::from_bsr({0, 1, 1}, {0}, {2, 2}, {4, 4}), kFloat);
  for (const Index size : {1, 20}) {
    multiply(w, Tensor(kFloat, {4, size}, Values{HUGE_VAL}), Tensor(kFloat, {4, size}));
    const Tensor out(kFloat, {4, size});
    multiply(w, Tensor(kFloat, {4, size}, Values{1}), out);
    Values expected(4 * size);
    std::fill_n(expected.begin(), 2 * size, 2);
    EXPECT_EQ(out.elements(), expected);
  }
}

TEST_P(ProductFault, TheSampledProductTakesAnyInnerSize) {
  for (const Index inner : {0, 1, 17, 80}) {
    const Tensor out(kFloat, {1, 16, 16});
    sample(Tensor(kFloat, {16, inner}, Values{1}), Tensor(kFloat, {inner, 16}, Values{1}),
           Pattern::random({16, 16}, {16, 16}, 1), out);
    EXPECT_EQ(out.elements(), Values(256, static_cast<double>(inner)));
  }
}

TEST_P(ProductFault, ASumOverAnEmptyBatchIsZero) {
  const Tensor empty(kFloat, {0, 4, 4});
  const Tensor out(kFloat, {4, 2, 2});
  sample(empty, empty, Pattern::random({4, 4}, {2, 2}, 1), out, Keep::all, {.sum_batch = true});
  EXPECT_EQ(out.elements(), Values(16, 0));
}

TEST_P(ProductFault, AnEmptyBatchIsCheckedLikeAnyOther) {
  const BlockMatrix w = BlockMatrix::ones(Pattern::random({4, 4}, {2, 2}, 1), kFloat);
  const Tensor empty(kFloat, {0, 4, 4});
  EXPECT_NO_THROW(multiply(w, empty, Tensor(kFloat, {0, 4, 4})));
  EXPECT_NO_THROW(sample(empty, empty, w.pattern(), Tensor(kFloat, {0, 4, 2, 2})));
  EXPECT_THROW(multiply(w, empty, Tensor(kFloat, {0, 4, 5})), ShapeError);
}

TEST_P(ProductFault, ATriangleIsSetToZeroNotMultipliedByIt) {
  const Tensor infinite(kFloat, {2, 2}, Values{HUGE_VAL});
  const Tensor out(kFloat, {1, 2, 2});
  sample(infinite, infinite, Pattern::random({2, 2}, {2, 2}, 1), out, Keep::lower);
  EXPECT_EQ(out.elements(), (Values{HUGE_VAL, 0, HUGE_VAL, HUGE_VAL}));
}

TEST_P(ProductFault, AColumnMajorOutputHoldsTheResult) {
  const Tensor identity(kFloat, {16, 16}, Values{0});
  for (Index i = 0; i < 16; ++i) identity.set(17 * i, 1);
  Random random(0);
  const Tensor x(kFloat, {16, 16});
  x.randomize(random);
  const Tensor out(kFloat, {16, 16}, Strides::column_major);
  multiply(BlockMatrix::from_dense(identity.view(), {4, 4}), x, out);
  EXPECT_EQ(out.elements(), x.elements());
}

TILEMUL_ON_EACH_BACKEND(ProductFault);

}  // namespace
}  // namespace tilemul::test
