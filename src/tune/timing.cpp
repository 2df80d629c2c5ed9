#include "tune/timing.hpp"

#include <chrono>

#include "backend/operands.hpp"
#include "matrix/grid.hpp"
#include "schedule/canonical.hpp"

namespace tilemul {
namespace {

Array dense_zeros(const Problem& problem, DType dtype, Index side, bool size_is_last) {
  Dims shape;
  if (const auto groups = problem.pattern.groups()) shape.push_back(*groups);
  shape.push_back(size_is_last ? side : problem.size);
  shape.push_back(size_is_last ? problem.size : side);
  return Array::zeros(dtype, shape);
}

// Zeros in float32 have the right bytes for int8 too.
DType float_type(const Problem& problem) {
  return problem.dtype == DType::int8 ? DType::float32 : problem.dtype;
}

// Zeros for the sparse values, or for the dense operand that has the canonical form's rows.
Array outer_zeros(const Problem& problem, DType dtype, bool is_sparse) {
  if (is_sparse) return Array::zeros(dtype, values_shape({}, problem.pattern));
  return dense_zeros(problem, dtype, canonical_form(problem).shape.rows,
                     problem.op != Op::dense_sparse);
}

}  // namespace

ScratchOperands::ScratchOperands(const Problem& problem)
    : lhs(outer_zeros(problem, float_type(problem), problem.op != Op::sampled)),
      rhs(dense_zeros(problem, float_type(problem), canonical_form(problem).shape.cols,
                      problem.op == Op::sparse_dense)),
      out(outer_zeros(problem, *problem.out_dtype, problem.op == Op::sampled)),
      scales(problem.dtype == DType::int8
                 ? problem.pattern.num_masks() * problem.pattern.shape().rows
                 : 0) {}

TimedProduct::TimedProduct(const Problem& problem, const ScratchOperands& operands,
                           std::unique_ptr<Executor> executor)
    : executor_(std::move(executor)),
      lhs_(problem.op == Op::sampled
               ? operands.lhs
               : executor_->pack(
                     View(operands.lhs.view().data, problem.dtype, operands.lhs.view().shape), {})),
      call_(problem.op == Op::sampled
                ? sampled_call(problem, lhs_.view(), operands.rhs.view(), operands.out.view(), {})
                : product_call(problem, lhs_.view(), true, operands.rhs.view(), operands.out.view(),
                               {})) {
  call_.scales = operands.scales.data();
}

double TimedProduct::seconds() const {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kShortestTurn{300};
  executor_->run(call_, {});
  const Clock::time_point start = Clock::now();
  Index runs = 0;
  for (; runs == 0 || Clock::now() - start < kShortestTurn; ++runs) executor_->run(call_, {});
  return std::chrono::duration<double>(Clock::now() - start).count() / real(runs);
}

}  // namespace tilemul
