#include "support/checks.hpp"

#include <cmath>

#include "backend/operands.hpp"
#include "cpu/sddmm/executor.hpp"
#include "cpu/spmm/executor.hpp"
#include "matrix/grid.hpp"
#include "matrix/support.hpp"

namespace tilemul::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;

Dims matrix_shape(Dims batch, const Pattern& pattern, Shape sides) {
  if (pattern.groups()) batch.push_back(pattern.num_masks());
  batch.push_back(sides.rows);
  batch.push_back(sides.cols);
  return batch;
}

Tensor random_tensor(DType dtype, const Dims& shape, Strides strides, Random& random) {
  Tensor tensor(dtype, shape, strides);
  tensor.randomize(random);
  return tensor;
}

Tensor output_for(const Plan& plan, const Dims& shape, const Trial& trial, std::uint64_t seed) {
  Tensor out(*plan.problem().out_dtype, shape, trial.out);
  Random random(seed);
  if (trial.epilogue.beta != 0) out.randomize(random);
  return out;
}

void spoil(const Tensor& tensor, int count, Random& random) {
  const Index size = tensor.view().shape.product();
  for (int i = 0; i < count && size > 0; ++i)
    tensor.set(uniform(random, 0, size - 1), pick(random, std::array{INFINITY, -INFINITY, NAN}));
}

// Replaces each NaN by a number that no result has, so that NaNs compare equal.
std::vector<double> comparable(std::vector<double> values) {
  std::ranges::replace_if(
      values, [](double value) { return std::isnan(value); }, 1e300);
  return values;
}

// A result whose sum met an infinity or a NaN must match exactly.
AssertionResult judge_non_finite(const Tensor& out, Expected expected) {
  for (double& tolerance : expected.tolerances)
    tolerance = std::isfinite(tolerance) ? tolerance : 0;
  expected.values = comparable(expected.values);
  const std::vector<double> found = comparable(out.elements());
  return matches({found.data(), {std::ssize(found)}}, expected);
}

AssertionResult judge(const Tensor& out, const Expected& expected) {
  if (!out.gaps_are_untouched()) return AssertionFailure() << "memory between the outputs changed";
  return matches(out.view(), expected);
}

AssertionResult product_runs_right(const Plan& plan, const Trial& trial, Random& random) {
  const Problem& problem = plan.problem();
  const Pattern& pattern = problem.pattern;
  const Tensor values =
      random_tensor(problem.dtype, values_shape(trial.first_batch, pattern), trial.first, random);
  spoil(values, trial.non_finite / 4, random);
  fill_absent(values, pattern, trial.filler);
  const BlockMatrix sparse(pattern, values.view());
  const Shape sides = problem.transpose ? pattern.shape().transposed() : pattern.shape();
  const bool on_left = problem.op == Op::sparse_dense;
  const Shape dense_sides = on_left ? Shape{sides.cols, trial.size} : Shape{trial.size, sides.rows};
  const Tensor dense = random_tensor(
      problem.dtype, matrix_shape(trial.second_batch, pattern, dense_sides), trial.second, random);
  spoil(dense, trial.non_finite, random);

  const Dims shape = plan.result_shape(sparse, dense.view().shape);
  const Tensor bias =
      random_tensor(pick(random, kAllDTypes),
                    trial.bias == Trial::Bias::by_row ? Dims{shape[-2], 1} : Dims{shape[-1]},
                    trial.second, random);
  Epilogue epilogue = trial.epilogue;
  if (trial.bias != Trial::Bias::none) epilogue.bias = bias.view();

  const std::uint64_t seed = random();
  const Tensor live = output_for(plan, shape, trial, seed);
  const Expected expected = reference_product(problem, sparse, dense.view(), live.view(), epilogue);
  const Tensor again = output_for(plan, shape, trial, seed);
  std::optional<BlockMatrix> unpacked;
  if (trial.tiling) {
    const cpu::SpmmExecutor executor(problem, plan.target(), plan.schedule(), *trial.tiling);
    const Array packed = executor.pack(values.view(), {});
    executor.run(product_call(problem, values.view(), false, dense.view(), live.view(), epilogue),
                 trial.context);
    executor.run(product_call(problem, packed.view(), true, dense.view(), again.view(), epilogue),
                 trial.context);
    unpacked.emplace(pattern, executor.unpack(packed));
  } else {
    on(plan.target(), [&](Mirror& there) {
      if (on_left) {
        plan.run(there(sparse), there(dense), there(live), there(epilogue), trial.context);
      } else {
        plan.run(there(dense), there(sparse), there(live), there(epilogue), trial.context);
      }
      const BoundProduct bound = plan.bind(there(sparse));
      bound.run(there(dense), there(again), there(epilogue), trial.context);
      unpacked = to_host(bound.matrix());
    });
  }
  if (AssertionResult result =
          trial.non_finite > 0 ? judge_non_finite(live, expected) : judge(live, expected);
      !result)
    return result;
  if (comparable(again.elements()) != comparable(live.elements()))
    return AssertionFailure() << "the bound product differs";
  const auto without_padding = [](const BlockMatrix& matrix) {
    return comparable(elements_of(matrix.astype(DType::float64).values()));
  };
  if (without_padding(*unpacked) != without_padding(sparse))
    return AssertionFailure() << "the bound matrix differs";
  return testing::AssertionSuccess();
}

AssertionResult sampled_runs_right(const Plan& plan, const Trial& trial, Random& random) {
  const Problem& problem = plan.problem();
  const Pattern& pattern = problem.pattern;
  const Tensor lhs = random_tensor(
      problem.dtype, matrix_shape(trial.first_batch, pattern, {pattern.shape().rows, trial.size}),
      trial.first, random);
  const Tensor rhs = random_tensor(
      problem.dtype, matrix_shape(trial.second_batch, pattern, {trial.size, pattern.shape().cols}),
      trial.second, random);
  const Dims shape =
      sampled_matmul_shape(lhs.view().shape, rhs.view().shape, pattern, trial.epilogue.sum_batch);
  const Tensor out = output_for(plan, shape, trial, random());
  fill_absent(out, pattern, NAN);
  const Expected expected =
      reference_sampled(problem, lhs.view(), rhs.view(), out.view(), trial.epilogue);
  if (trial.sampled_kernel != nullptr) {
    cpu::SddmmExecutor(problem, plan.target(), plan.schedule(), *trial.sampled_kernel)
        .run(sampled_call(problem, lhs.view(), rhs.view(), out.view(), trial.epilogue),
             trial.context);
  } else {
    on(plan.target(), [&](Mirror& there) {
      plan.run(there(lhs), there(rhs), there(out), trial.epilogue, trial.context);
    });
  }
  return judge(out, expected);
}

}  // namespace

void fill_absent(const Tensor& values, const Pattern& pattern, double filler) {
  const std::vector<bool> present = present_values(pattern);
  for (Index at = 0, count = values.view().shape.product(); at < count; ++at) {
    if (!present[at % present.size()]) values.set(at, filler);
  }
}

AssertionResult matches(const ConstView& result, const Expected& expected) {
  const std::vector<double> values = elements_of(result);
  if (values.size() != expected.values.size()) return AssertionFailure() << "the sizes differ";
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] != expected.values[i] &&
        !(std::abs(values[i] - expected.values[i]) <= expected.tolerances[i])) {
      return AssertionFailure() << concat("element ", i, " of ", result.shape, " is ") << values[i]
                                << ", not " << expected.values[i] << " within "
                                << expected.tolerances[i];
    }
  }
  return testing::AssertionSuccess();
}

AssertionResult runs_right(const Plan& plan, const Trial& trial, Random& random) {
  const Problem& problem = plan.problem();
  AssertionResult result = problem.op == Op::sampled ? sampled_runs_right(plan, trial, random)
                                                     : product_runs_right(plan, trial, random);
  if (result) return result;
  return result << concat("\n  ", name(problem.op), problem.transpose ? " transposed, " : ", ",
                          describe(problem.pattern), ", ", problem.dtype, " to ",
                          *problem.out_dtype, ", size ", trial.size, " planned as ", problem.size);
}

}  // namespace tilemul::test
