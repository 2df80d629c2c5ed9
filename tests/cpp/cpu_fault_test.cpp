// Kinds of fault that other sparse libraries have had, which need the host's memory or processes.

#include <sys/wait.h>
#include <unistd.h>

#include "support/checks.hpp"
#include "support/far_memory.hpp"

namespace tilemul::test {
namespace {

constexpr Index kStride = FarMemory::kStride;
constexpr DType kFloat = DType::float32;
using Values = std::vector<double>;

TEST(Fault, OffsetsPassThirtyTwoBits) {
  const FarMemory pages;
  float* memory = pages.data();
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
}

TEST(Fault, AttentionOffsetsPassThirtyTwoBits) {
  const FarMemory pages;
  const auto far = [&](Index at) {
    return View(pages.data() + at, {1, 1, 3, 1}, {0, 0, kStride, 1});
  };
  pages.data()[2 * kStride + 1] = 5;
  const Tensor lse(kFloat, {1, 1, 3});
  const AttentionInputs inputs{far(0), far(0), far(1)};
  attention(inputs, {far(2), lse.view()}, {.window = {0, 0}});
  attention_grad(inputs, {far(2), lse.view()}, {far(1)}, {far(3), far(4), far(5)},
                 {.window = {0, 0}});
  EXPECT_EQ(elements_of(far(2)), (Values{0, 0, 5}));
  EXPECT_EQ(elements_of(far(5)), (Values{0, 0, 5}));
}

TEST(Fault, SoftmaxOffsetsPassThirtyTwoBits) {
  const FarMemory pages;
  const auto far = [&](Index at) { return View(pages.data() + at, {3, 1, 2}, {kStride, 2, 1}); };
  pages.data()[2 * kStride] = -HUGE_VALF;
  softmax({Pattern::random({3, 2}, {1, 2}, 1), far(0)}, far(2));
  EXPECT_EQ(elements_of(far(2)), (Values{0.5, 0.5, 0.5, 0.5, 0, 1}));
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
