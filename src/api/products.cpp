#include "tilemul/products.hpp"

#include "backend/operands.hpp"
#include "schedule/canonical.hpp"
#include "tilemul/plan_cache.hpp"

namespace tilemul {
namespace {

template <class Sparse>
Problem problem_for(Op op, const Sparse& sparse) {
  return {.op = op,
          .pattern = sparse.pattern(),
          .dtype = values_of(sparse).dtype,
          .transpose = sparse.is_transposed()};
}

// Removes the flag for a transpose, since the plan does the transposing.
template <class Sparse>
Sparse as_stored(const Sparse& sparse) {
  return sparse.is_transposed() ? sparse.transposed() : sparse;
}

Plan shared_plan(const Problem& problem, int device) {
  return PlanCache::shared().get(problem, device == kHost ? Target::cpu() : Target::cuda(device));
}

void check_same_dtype(DType lhs, DType rhs) {
  if (lhs != rhs) {
    fail<DTypeError>("the operands have dtypes ", lhs, " and ", rhs, "; convert one of them");
  }
}

template <class Sparse>
Plan plan_for(Op op, const Sparse& sparse, const ConstView& dense, const View& out,
              const Epilogue& epilogue) {
  Problem problem = problem_for(op, sparse);
  problem.out_dtype = out.dtype;
  // A batch may fold into the free dimension, so its size depends on the strides.
  if (out.rank() > 2 || (dense.rank() == 1 && out.rank() > 1)) {
    problem.size =
        with_batch_folded(product_call(problem, values_of(sparse), false, dense, out, epilogue))
            .size;
  } else {
    problem.size = out.rank() == 2 ? out.shape[op == Op::sparse_dense ? 1 : 0] : 1;
  }
  problem.size = size_class(problem.size);
  return shared_plan(problem, out.device);
}

}  // namespace

void matmul(const BlockMatrix& lhs, const ConstView& rhs, const View& out, const Epilogue& epilogue,
            const Context& context) {
  check_same_dtype(lhs.dtype(), rhs.dtype);
  plan_for(Op::sparse_dense, lhs, rhs, out, epilogue)
      .run(as_stored(lhs), rhs, out, epilogue, context);
}

void matmul(const ConstView& lhs, const BlockMatrix& rhs, const View& out, const Epilogue& epilogue,
            const Context& context) {
  check_same_dtype(lhs.dtype, rhs.dtype());
  plan_for(Op::dense_sparse, rhs, lhs, out, epilogue)
      .run(lhs, as_stored(rhs), out, epilogue, context);
}

void matmul(const QuantizedMatrix& lhs, const ConstView& rhs, const View& out,
            const Epilogue& epilogue, const Context& context) {
  check_int8_device(out.device);
  plan_for(Op::sparse_dense, lhs, rhs, out, epilogue)
      .run(as_stored(lhs), rhs, out, epilogue, context);
}

void matmul(const ConstView& lhs, const QuantizedMatrix& rhs, const View& out,
            const Epilogue& epilogue, const Context& context) {
  check_int8_device(out.device);
  plan_for(Op::dense_sparse, rhs, lhs, out, epilogue)
      .run(lhs, as_stored(rhs), out, epilogue, context);
}

void sampled_matmul(const ConstView& lhs, const ConstView& rhs, const Pattern& pattern,
                    const View& out, Keep keep, const Epilogue& epilogue, const Context& context) {
  check_same_dtype(lhs.dtype, rhs.dtype);
  const Dims kept = sampled_shape(lhs.shape, rhs.shape, pattern, false);
  Dims depth = epilogue.sum_batch ? kept.without_last(3) : Dims{};
  depth.push_back(lhs.shape[-1]);
  const Problem problem{.op = Op::sampled,
                        .pattern = pattern,
                        .size = size_class(depth.product()),
                        .dtype = lhs.dtype,
                        .out_dtype = out.dtype,
                        .keep = keep};
  shared_plan(problem, out.device).run(lhs, rhs, out, epilogue, context);
}

Dims matmul_shape(const BlockMatrix& lhs, const Dims& rhs) {
  return product_shape(problem_for(Op::sparse_dense, lhs), lhs.values(), rhs);
}

Dims matmul_shape(const Dims& lhs, const BlockMatrix& rhs) {
  return product_shape(problem_for(Op::dense_sparse, rhs), rhs.values(), lhs);
}

Dims matmul_shape(const QuantizedMatrix& lhs, const Dims& rhs) {
  return product_shape(problem_for(Op::sparse_dense, lhs), values_of(lhs), rhs);
}

Dims matmul_shape(const Dims& lhs, const QuantizedMatrix& rhs) {
  return product_shape(problem_for(Op::dense_sparse, rhs), values_of(rhs), lhs);
}

Dims sampled_matmul_shape(const Dims& lhs, const Dims& rhs, const Pattern& pattern,
                          bool sum_batch) {
  return sampled_shape(lhs, rhs, pattern, sum_batch);
}

}  // namespace tilemul
