// The judge itself, on cases worked by hand.

#include "support/checks.hpp"

namespace tilemul::test {
namespace {

constexpr DType kDouble = DType::float64;
using Values = std::vector<double>;

// 1 2 .
// 3 4 .    in 2x2 blocks; the nines are padding
// . . 5
struct Reference : testing::Test {
  Pattern pattern = Pattern::from_bsr({0, 1, 2}, {0, 1}, {2, 2}, {3, 3});
  Tensor values{kDouble, {2, 2, 2}, {1, 2, 3, 4, 5, 9, 9, 9}};
  BlockMatrix sparse{pattern, values.view()};
  Tensor tall{kDouble, {3, 2}, {1, 10, 2, 20, 3, 30}};
  Tensor wide{kDouble, {2, 3}, {1, 2, 3, -1, 0, 1}};
};

TEST_F(Reference, SparseDense) {
  EXPECT_EQ(reference_product({Op::sparse_dense, pattern}, sparse, tall.view(), tall.view()).values,
            (Values{5, 50, 11, 110, 15, 150}));
  EXPECT_EQ(
      reference_product({.pattern = pattern, .transpose = true}, sparse, tall.view(), tall.view())
          .values,
      (Values{7, 70, 10, 100, 15, 150}));
}

TEST_F(Reference, DenseSparse) {
  EXPECT_EQ(reference_product({Op::dense_sparse, pattern}, sparse, wide.view(), wide.view()).values,
            (Values{7, 10, 15, -1, -2, 5}));
}

TEST_F(Reference, Store) {
  const Tensor bias(kDouble, {3}, {-20, 0, 1});
  const Epilogue epilogue{
      .alpha = 2, .beta = 3, .bias = bias.view(), .activation = Activation::relu};
  EXPECT_EQ(
      reference_product({Op::dense_sparse, pattern}, sparse, wide.view(), wide.view(), epilogue)
          .values,
      (Values{0, 26, 40, 0, 0, 14}));
}

TEST_F(Reference, ActivationsAtOne) {
  const Tensor one(kDouble, {1, 1}, {1.0});
  const BlockMatrix identity = BlockMatrix::ones(Pattern::random({1, 1}, {1, 1}, 1));
  const auto at_one = [&](Activation activation) {
    return reference_product({.pattern = identity.pattern()}, identity, one.view(), one.view(),
                             {.activation = activation})
        .values[0];
  };
  EXPECT_NEAR(at_one(Activation::gelu), 0.8413447461, 1e-10);
  EXPECT_NEAR(at_one(Activation::gelu_tanh), 0.8411919906, 1e-10);
  EXPECT_NEAR(at_one(Activation::silu), 0.7310585786, 1e-10);
}

TEST_F(Reference, Sampled) {
  const auto sampled = [&](Keep keep) {
    return reference_sampled({.op = Op::sampled, .pattern = pattern, .keep = keep}, tall.view(),
                             wide.view(), values.view())
        .values;
  };
  EXPECT_EQ(sampled(Keep::all), (Values{-9, 2, -18, 4, 39, 0, 0, 0}));
  EXPECT_EQ(sampled(Keep::lower), (Values{-9, 0, -18, 4, 39, 0, 0, 0}));
  EXPECT_EQ(sampled(Keep::upper), (Values{-9, 2, 0, 4, 39, 0, 0, 0}));
}

TEST_F(Reference, GroupsAndBatches) {
  // Group 0 stores (0, 0) and group 1 stores (0, 1), of a 1x2 matrix.
  const Pattern grouped = Pattern::from_bsr({0, 1, 2}, {0, 1}, {1, 1}, {1, 2}, 2);
  const Tensor batch(kDouble, {2, 2, 1, 1}, {2, 3, 20, 30});
  const Tensor x(kDouble, {2, 2, 1}, {1, 5, 7, 11});
  EXPECT_EQ(reference_product({.pattern = grouped}, BlockMatrix(grouped, batch.view()), x.view(),
                              batch.view())
                .values,
            (Values{2, 33, 20, 330}));

  const Tensor b(kDouble, {2, 1, 2}, {1, 5, 7, 11});
  const Tensor out(kDouble, {2, 1, 1});
  EXPECT_EQ(reference_sampled({Op::sampled, grouped}, batch.view(), b.view(), out.view(),
                              {.sum_batch = true})
                .values,
            (Values{22, 363}));
}

TEST_F(Reference, RejectsAnErrorOfAFewPartsInAMillion) {
  const Expected expected =
      reference_product({Op::sparse_dense, pattern}, sparse, tall.view(), tall.view());
  EXPECT_TRUE(matches(Tensor(DType::float32, {3, 2}, {5, 50, 11, 110, 15, 150}).view(), expected));
  EXPECT_FALSE(
      matches(Tensor(DType::float32, {3, 2}, {5, 50, 11, 110.0002, 15, 150}).view(), expected));
  EXPECT_FALSE(matches(Tensor(DType::float32, {3, 2}).view(), expected));
}

}  // namespace
}  // namespace tilemul::test
