#include "tilemul/plan.hpp"

#include <chrono>

#include "api/operands.hpp"
#include "cpu/product.hpp"
#include "cpu/sampled.hpp"
#include "plan/methods/methods.hpp"

namespace tilemul {

struct Plan::Data {
  template <class MakeSchedule>
  Data(const Problem& given, const Target& machine, const MakeSchedule& make)
      : problem(resolved(given)), target(machine) {
    const auto start = std::chrono::steady_clock::now();
    cpu::check_target(target);
    schedule = make(problem);
    validate(schedule, problem);
    const Frame frame = frame_of(problem);
    if (problem.op == Op::sampled) {
      sampled.emplace(problem, target, schedule,
                      choose_sampled_tiling(frame, target, problem.size));
    } else {
      product.emplace(problem, target, schedule, choose_tiling(frame, target, schedule));
    }
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void expect(Op op) const {
    if (op != problem.op) {
      fail<ArgumentError>("the operands are those of ", name(op), ", but the plan is for ",
                          name(problem.op));
    }
  }

  void run_product(const ConstView& values, bool packed, const ConstView& dense, const View& out,
                   const Epilogue& epilogue, const Context& context) const {
    const cpu::ProductCall call = product_call(problem, values, packed, dense, out, epilogue);
    if (out.shape.product() == 0) return;
    if (call.batch.size() > 0) {
      const cpu::ProductCall folded = with_batch_folded(call);
      if (context.workspace.empty() ||
          product->workspace_bytes(folded.size) <= context.workspace.size()) {
        return product->run(folded, context);
      }
    }
    product->run(call, context);
  }

  Problem problem;
  Target target;
  Schedule schedule;
  std::optional<cpu::ProductExecutor> product;
  std::optional<cpu::SampledExecutor> sampled;
  double seconds = 0;
};

Plan::Plan(const Problem& problem, const Target& target, const PlanOptions& options)
    : data_(std::make_shared<Data>(problem, target, [&](const Problem& checked) {
        return make_schedule(checked, target, options);
      })) {}

Plan Plan::from_schedule(const Problem& problem, const Target& target, Schedule schedule) {
  return Plan(std::make_shared<const Data>(
      problem, target, [&](const Problem& /*checked*/) { return std::move(schedule); }));
}

const Problem& Plan::problem() const { return data_->problem; }
const Target& Plan::target() const { return data_->target; }
const Schedule& Plan::schedule() const { return data_->schedule; }
double Plan::planning_seconds() const { return data_->seconds; }

std::size_t Plan::memory_bytes() const {
  const Pattern& pattern = problem().pattern;
  const Schedule& work = schedule();
  return sizeof(Data) + bytes_of(pattern.indptr()) + bytes_of(pattern.indices()) +
         bytes_of(work.order) + bytes_of(work.boundaries) + bytes_of(work.tasks) +
         bytes_of(work.reductions) + bytes_of(work.sources) +
         (data_->product ? data_->product->memory_bytes() : data_->sampled->memory_bytes());
}

std::size_t Plan::workspace_bytes(Index size) const {
  check_size(size);
  return data_->product ? data_->product->workspace_bytes(size)
                        : data_->sampled->workspace_bytes(size);
}

Dims Plan::result_shape(const BlockMatrix& sparse, const Dims& dense) const {
  if (!data_->product) fail<ArgumentError>("a sampled plan has no sparse operand");
  check_sparse(problem(), sparse);
  return product_shape(sparse_side(problem(), sparse.values()), dense);
}

void Plan::run(const BlockMatrix& lhs, const ConstView& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::sparse_dense);
  check_sparse(problem(), lhs);
  data_->run_product(lhs.values(), false, rhs, out, epilogue, context);
}

void Plan::run(const ConstView& lhs, const BlockMatrix& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::dense_sparse);
  check_sparse(problem(), rhs);
  data_->run_product(rhs.values(), false, lhs, out, epilogue, context);
}

void Plan::run(const ConstView& lhs, const ConstView& rhs, const View& out,
               const Epilogue& epilogue, const Context& context) const {
  data_->expect(Op::sampled);
  const cpu::SampledCall call = sampled_call(problem(), lhs, rhs, out, epilogue);
  if (out.shape.product() > 0) data_->sampled->run(call, context);
}

BoundProduct Plan::bind(const BlockMatrix& sparse) const {
  if (!data_->product) fail<ArgumentError>("a sampled plan has no sparse operand to bind");
  check_sparse(problem(), sparse);
  const Dims batch = sparse.values().shape.without_last(3);
  return {*this, data_->product->pack(blocks_of(sparse.values(), batch), batch)};
}

Dims BoundProduct::result_shape(const Dims& dense) const {
  return product_shape(sparse_side(plan_.problem(), packed_.view()), dense);
}

BlockMatrix BoundProduct::matrix() const {
  const Problem& problem = plan_.problem();
  const BlockMatrix stored(problem.pattern, plan_.data_->product->unpack(packed_));
  return problem.transpose ? stored.transposed() : stored;
}

void BoundProduct::run(const ConstView& dense, const View& out, const Epilogue& epilogue,
                       const Context& context) const {
  plan_.data_->run_product(packed_.view(), true, dense, out, epilogue, context);
}

}  // namespace tilemul
