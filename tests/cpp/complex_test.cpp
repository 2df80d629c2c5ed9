// Every complex kernel, against four real products of the reference.

#include <complex>
#include <set>

#include "backend/operands.hpp"
#include "cpu/model/machine.hpp"
#include "cpu/spmm/executor.hpp"
#include "matrix/grid.hpp"
#include "support/checks.hpp"

namespace tilemul::test {
namespace {

// Ends at a guard page, as every Tensor does.
class ComplexTensor {
 public:
  ComplexTensor(DType dtype, Dims shape, Random& random)
      : dtype_(dtype), shape_(shape), pairs_(real_type(dtype), (shape.push_back(2), shape)) {
    pairs_.randomize(random);
  }

  [[nodiscard]] View view() const { return {pairs_.view().data, dtype_, shape_}; }
  [[nodiscard]] View part(int number) const {
    const View& all = pairs_.view();
    return {static_cast<std::byte*>(all.data) + number * size_of(all.dtype), all.dtype, shape_,
            all.strides.without_last(1)};
  }

 private:
  DType dtype_;
  Dims shape_;
  Tensor pairs_;
};

// real_product(i, j) is that of the first operand's part i and the second's part j.
testing::AssertionResult has_parts(const ComplexTensor& out,
                                   const std::function<Expected(int, int)>& real_product) {
  for (const int part : {0, 1}) {
    Expected sum = real_product(0, part);
    const Expected other = real_product(1, 1 - part);
    for (std::size_t i = 0; i < sum.values.size(); ++i) {
      sum.values[i] += part == 0 ? -other.values[i] : other.values[i];
      // One sum takes the terms of both.
      sum.tolerances[i] = 2 * (sum.tolerances[i] + other.tolerances[i]);
    }
    if (auto result = matches(out.part(part), sum); !result) return result;
  }
  return testing::AssertionSuccess();
}

class ComplexKernel : public OnEachBackend {
 protected:
  void check(const Problem& problem) {
    const Plan plan(problem, target(2));
    const Pattern& pattern = problem.pattern;
    const DType dtype = problem.dtype;
    Problem real = problem;
    real.dtype = real_type(dtype);
    const auto [rows, cols] = pattern.shape();
    const ComplexTensor values(dtype, values_shape({}, pattern), random);
    const ComplexTensor left(
        dtype, problem.op == Op::sampled ? Dims{rows, problem.size} : Dims{problem.size, rows},
        random);
    const ComplexTensor right(
        dtype, problem.op == Op::sparse_dense ? Dims{cols, problem.size} : Dims{problem.size, cols},
        random);
    if (problem.op == Op::sampled) {
      plan.run(left.view(), right.view(), values.view());
      ASSERT_TRUE(has_parts(values, [&](int i, int j) {
        return reference_sampled(real, left.part(i), right.part(j), values.part(0));
      })) << describe(pattern);
      return;
    }
    const ComplexTensor& dense = problem.op == Op::sparse_dense ? right : left;
    const Dims shape = plan.result_shape({pattern, values.view()}, dense.view().shape);
    std::set<std::pair<const cpu::SpmmKernel*, bool>> seen;
    for (const cpu::Tiling& tiling :
         cpu::candidate_tilings(canonical_form(problem), target(), problem.size, 1)) {
      if (!seen.emplace(tiling.kernel, tiling.packs).second) continue;
      const ComplexTensor out(dtype, shape, random);
      cpu::SpmmExecutor(plan.problem(), plan.target(), plan.schedule(), tiling)
          .run(product_call(plan.problem(), values.view(), false, dense.view(), out.view(), {}),
               {});
      ran.insert(tiling.kernel);
      ASSERT_TRUE(has_parts(
          out,
          [&](int i, int j) {
            return reference_product(real, {pattern, values.part(i)}, dense.part(j), out.part(0));
          }))
          << name_of(*tiling.kernel) << " on " << describe(pattern) << " at size " << problem.size;
    }
  }

  Random random{1};
  std::set<const cpu::SpmmKernel*> ran;
};

TEST_P(ComplexKernel, EveryRowAroundEveryTile) {
  for (const DType dtype : {DType::complex128, DType::complex64}) {
    const Index lanes = target().vector_bytes / size_of(dtype);
    for (const Shape block : {Shape{1, 1}, {2, 1}, {1, 3}, {3, 3}, {4, 9}, {9, 4}}) {
      for (Index size = 1; size <= 6 * lanes + 1; size += size % 2 == 0 ? 1 : lanes) {
        Pattern pattern =
            Pattern::random({4 * block.rows - 1, 6 * block.cols - 1}, block, 0.7, random());
        if (chance(random, 0.3)) pattern = with_random_masks(pattern, random);
        for (const Op op : {Op::sparse_dense, Op::dense_sparse, Op::sampled})
          check({op, pattern, size, dtype});
      }
    }
    for (const cpu::SpmmKernel* kernel : cpu::spmm_kernels(target().isa, dtype))
      EXPECT_TRUE(ran.contains(kernel)) << name_of(*kernel) << " never ran";
  }
}

TILEMUL_ON_EACH_BACKEND(ComplexKernel);

TEST(ComplexMatrix, AHermitianFileTimesTheStandardLibrarysNumbers) {
  using Number = std::complex<double>;
  const BlockMatrix h =
      parse("%%MatrixMarket matrix coordinate complex hermitian\n2 2 2\n2 1 1 2\n1 1 3 0\n",
            TextFormat::matrix_market, "h");
  const std::array<Number, 2> x{{{1, 0}, {0, 1}}};
  std::array<Number, 2> y{};
  matmul(h, {x.data(), {2}}, {y.data(), {2}});
  EXPECT_EQ(y, (std::array<Number, 2>{{{5, 1}, {1, 2}}}));
  EXPECT_EQ(matmul(h, conjugate(h)).diagonal().data<Number>()[1], Number(-3, 4));
  EXPECT_EQ(absolute(scale(h, {0, 2}, h.dtype())).diagonal().data<double>()[0], 6);
  EXPECT_TRUE(refuses<DTypeError>("imaginary", [&] { (void)h.astype(DType::float64); }));
}

}  // namespace
}  // namespace tilemul::test
