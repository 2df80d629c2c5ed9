// Kinds of fault that other sparse libraries have had.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>

#include "support/checks.hpp"

namespace tilemul::test {
namespace {

constexpr DType kFloat = DType::float32;
using Values = std::vector<double>;

TEST(Fault, AnEmptyRowIsZeroAfterARunWithInfinities) {
  const BlockMatrix w =
      BlockMatrix::ones(Pattern::from_bsr({0, 1, 1}, {0}, {2, 2}, {4, 4}), kFloat);
  for (const Index size : {1, 20}) {
    matmul(w, Tensor(kFloat, {4, size}, Values{HUGE_VAL}).view(), Tensor(kFloat, {4, size}).view());
    const Tensor out(kFloat, {4, size});
    matmul(w, Tensor(kFloat, {4, size}, Values{1}).view(), out.view());
    Values expected(4 * size);
    std::fill_n(expected.begin(), 2 * size, 2);
    EXPECT_EQ(out.elements(), expected);
  }
}

TEST(Fault, TheSampledProductTakesAnyInnerSize) {
  for (const Index inner : {0, 1, 17, 80}) {
    const Tensor out(kFloat, {1, 16, 16});
    sampled_matmul(Tensor(kFloat, {16, inner}, Values{1}).view(),
                   Tensor(kFloat, {inner, 16}, Values{1}).view(),
                   Pattern::random({16, 16}, {16, 16}, 1), out.view());
    EXPECT_EQ(out.elements(), Values(256, static_cast<double>(inner)));
  }
}

TEST(Fault, ASumOverAnEmptyBatchIsZero) {
  const Tensor empty(kFloat, {0, 4, 4});
  const Tensor out(kFloat, {4, 2, 2});
  sampled_matmul(empty.view(), empty.view(), Pattern::random({4, 4}, {2, 2}, 1), out.view(),
                 Keep::all, {.sum_batch = true});
  EXPECT_EQ(out.elements(), Values(16, 0));
}

TEST(Fault, ATriangleIsSetToZeroNotMultipliedByIt) {
  const Tensor infinite(kFloat, {2, 2}, Values{HUGE_VAL});
  const Tensor out(kFloat, {1, 2, 2});
  sampled_matmul(infinite.view(), infinite.view(), Pattern::random({2, 2}, {2, 2}, 1), out.view(),
                 Keep::lower);
  EXPECT_EQ(out.elements(), (Values{HUGE_VAL, 0, HUGE_VAL, HUGE_VAL}));
}

TEST(Fault, OffsetsPassThirtyTwoBits) {
  constexpr Index kStride = Index{1} << 30;
  constexpr Index kBytes = (2 * kStride + 64) * Index{sizeof(float)};
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  auto* memory = static_cast<float*>(pages);
  const BlockMatrix w =
      BlockMatrix::ones(Pattern::from_bsr({0, 0, 0, 1}, {2}, {1, 1}, {3, 3}), kFloat);
  for (const Index size : {1, 16}) {
    std::fill_n(memory + 2 * kStride, size, 5.0F);
    const ConstView x(memory, {3, size}, {kStride, 1});
    const View out(memory + 32, {3, size}, {kStride, 1});
    Values expected(3 * size);
    std::fill_n(expected.rbegin(), size, 5);
    matmul(w, x, out);
    EXPECT_EQ(elements_of(out), expected);
    matmul(x.transposed(), w, out.transposed(), {.alpha = 2, .beta = -1});
    EXPECT_EQ(elements_of(out), expected);
    const Tensor sampled(kFloat, {1, 1, 1});
    sampled_matmul(x, x.transposed(), w.pattern(), sampled.view());
    EXPECT_EQ(sampled.elements(), Values{25.0 * static_cast<double>(size)});
  }
  munmap(pages, kBytes);
}

TEST(Fault, AColumnMajorOutputHoldsTheResult) {
  const Tensor identity(kFloat, {16, 16}, Values{0});
  for (Index i = 0; i < 16; ++i) identity.set(17 * i, 1);
  Random random(0);
  const Tensor x(kFloat, {16, 16});
  x.randomize(random);
  const Tensor out(kFloat, {16, 16}, Strides::column_major);
  matmul(BlockMatrix::from_dense(identity.view(), {4, 4}), x.view(), out.view());
  EXPECT_EQ(out.elements(), x.elements());
}

TEST(Fault, AForkedChildReusesAThreadedPlan) {
  const Plan plan({Op::sparse_dense, Pattern::random({256, 256}, {8, 8}, 0.5), 64}, Target::cpu(2));
  ASSERT_EQ(plan.schedule().tiles, 2);
  Random random(0);
  ASSERT_TRUE(runs_right(plan, {.size = 64}, random));
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(60);
    _exit(runs_right(plan, {.size = 64}, random) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(runs_right(plan, {.size = 64}, random));
}

TEST(Fault, ABoundProductOutlivesItsPlanAndMatrix) {
  const BoundProduct bound = [] {
    const Tensor values(kFloat, {1, 2, 2}, {1, 2, 3, 4});
    const Pattern pattern = Pattern::random({2, 2}, {2, 2}, 1);
    return Plan({Op::sparse_dense, pattern, 1}).bind({pattern, values.view()});
  }();
  const Tensor out(kFloat, {2});
  bound.run(Tensor(kFloat, {2}, {1, 10}).view(), out.view());
  EXPECT_EQ(out.elements(), (Values{21, 43}));
}

}  // namespace
}  // namespace tilemul::test
