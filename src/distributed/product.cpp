#include "distributed/product.hpp"

#include <utility>

#include "matrix/matrix_ref.hpp"
#include "matrix/support.hpp"
#include "schedule/canonical.hpp"
#include "schedule/runs.hpp"

namespace tilemul::distributed {
namespace {

Index size_of_operand(const ConstView& operand) {
  return operand.rank() == 1 ? 1 : operand.shape[1];
}

Selection all_of(const ConstView& view) { return Selection({0, view.shape[0]}); }

BlockMatrix identity_matrix(Index size, DType dtype) {
  const std::vector<Index> starts = identity_order(size + 1);
  return BlockMatrix::ones(
      Pattern::from_bsr(starts, {starts.begin(), starts.end() - 1}, {1, 1}, {size, size}), dtype);
}

// Splits the values into the own blocks' and the halo's.
template <class Void>
std::pair<BasicView<Void>, BasicView<Void>> split_values(const Part& part,
                                                         const BasicView<Void>& values) {
  BasicView<Void> own = values;
  BasicView<Void> halo = values;
  own.shape[0] = part.own.num_blocks();
  halo.shape[0] = part.halo.num_blocks();
  if (halo.shape[0] > 0) {
    halo.data = static_cast<ByteOf<Void>*>(values.data) +
                own.shape[0] * values.strides[0] * size_of(values.dtype);
  }
  return {own, halo};
}

}  // namespace

/// What the three products have in common. Operand rows go from `lent` to other ranks' `ghosts`. In
/// a transposed product, sums go the other way.
struct Multiplier::Step {
  Plan own;
  Plan halo;
  View lent;
  View ghosts;
  Messages messages;
  Context context;
};

View Multiplier::buffer(Buffer which, DType dtype, const Dims& shape) {
  const Index words = ceil_div(shape.product() * size_of(dtype), size_of(DType::float64));
  std::optional<Array>& memory = buffers_.at(which);
  if (!memory || memory->view().shape[0] < words) {
    memory.reset();
    memory = Array::uninitialized(DType::float64, {words});
  }
  return {memory->view().data, dtype, shape};
}

Multiplier::Step Multiplier::prepare(const Collective& collective, Op op, const ConstView& operand,
                                     bool transposed, const ParallelFor& parallel_for) {
  const Index size = size_of_operand(operand);
  const auto plan = [&](const Pattern& pattern) {
    return plans_.get({op, pattern, size_class(size), operand.dtype, transposed}, target_);
  };
  const auto box = [&](Buffer which, const Traffic& traffic) {
    return buffer(which, transposed ? sum_type(operand.dtype) : operand.dtype,
                  with_items(operand.shape, traffic.items.size()));
  };
  Step step{plan(part_.own),
            plan(part_.halo),
            box(kLent, part_.lent),
            box(kGhosts, part_.borrowed),
            {},
            {.parallel_for = parallel_for}};
  step.messages = messages_between(collective, part_.lent, step.lent, part_.borrowed, step.ghosts);
  step.messages.memory =
      std::make_shared<std::pair<Array, Array>>(*buffers_[kLent], *buffers_[kGhosts]);
  if (transposed) {
    std::swap(step.messages.sends, step.messages.receives);
  } else {
    copy_items(operand, part_.lent.items, step.lent, all_of(step.lent));
  }
  step.context.workspace =
      workspace(std::max(step.own.workspace_bytes(size), step.halo.workspace_bytes(size)));
  return step;
}

std::span<std::byte> Multiplier::workspace(std::size_t bytes) {
  const View memory = buffer(kWorkspace, DType::float16, {static_cast<Index>(bytes / 2 + 1)});
  return {static_cast<std::byte*>(memory.data), bytes};
}

Index Multiplier::multiply(Collective& collective, std::string_view action,
                           const Multiplication& call, const ParallelFor& parallel_for) {
  const ConstView& operand = call.operand;
  Step step = prepare(collective, Op::sparse_dense, operand, call.transposed, parallel_for);
  const auto [own_values, halo_values] = split_values(part_, call.values);
  const BlockMatrix own(part_.own, own_values);
  const BlockMatrix halo(part_.halo, halo_values);

  // Sums that arrive late go straight to the output, unless it would round or activate too early.
  const DType sum = sum_type(operand.dtype);
  const Selection& late_rows = call.transposed ? part_.lent.items : part_.boundary;
  const bool is_direct = late_rows.size() == 0 ||
                         (call.out.dtype == sum && call.epilogue.activation == Activation::none);
  const View sums = is_direct ? call.out : buffer(kSums, sum, call.out.shape);
  const Epilogue plain{.out_dtype = sum};
  // Otherwise the epilogue is applied by multiplying the complete sums by the identity.
  std::optional<BlockMatrix> identity;
  std::optional<Plan> epilogue_plan;
  Epilogue last = call.epilogue;
  if (!is_direct) {
    identity = identity_matrix(size_of_operand(sums), sum);
    epilogue_plan = plans_.get(
        {Op::dense_sparse, identity->pattern(), size_class(sums.shape[0]), sum}, target_);
    step.context.workspace = workspace(
        std::max(step.context.workspace.size(), epilogue_plan->workspace_bytes(sums.shape[0])));
    if (last.bias && sums.rank() == 1) last.bias = as_columns(*last.bias);
  }

  const View boundary = buffer(kBoundary, call.transposed ? operand.dtype : sum,
                               with_items(operand.shape, part_.boundary.size()));
  if (call.transposed) {
    copy_items(operand, part_.boundary, boundary, all_of(boundary));
    step.halo.run(halo, boundary, step.ghosts, plain, step.context);
  }
  const View& late = call.transposed ? step.lent : boundary;
  const Selection all_late = all_of(late);
  const std::function<void()> run_own = [&] {
    step.own.run(own, operand, sums, is_direct ? call.epilogue : plain, step.context);
  };

  collective.commit(action);
  const Index sent = collective.transfer(step.messages, run_own);
  if (late_rows.size() == 0) return sent;
  if (!call.transposed) step.halo.run(halo, step.ghosts, boundary, plain, step.context);
  add_items(late, all_late, sums, late_rows, is_direct ? call.epilogue.alpha : 1);
  if (!is_direct)
    epilogue_plan->run(ConstView(as_columns(sums)), *identity, as_columns(call.out), last,
                       step.context);
  return sent;
}

Index Multiplier::sample(Collective& collective, std::string_view action, const ConstView& lhs,
                         const ConstView& rhs, const View& out, const ParallelFor& parallel_for) {
  const Step step = prepare(collective, Op::sampled, rhs, false, parallel_for);
  const View boundary = buffer(kBoundary, lhs.dtype, with_items(lhs.shape, part_.boundary.size()));
  copy_items(lhs, part_.boundary, boundary, all_of(boundary));
  const std::pair<View, View> outs = split_values(part_, out);
  const Epilogue epilogue{.out_dtype = out.dtype};
  const std::function<void()> run_own = [&] {
    step.own.run(lhs, rhs.transposed(), outs.first, epilogue, step.context);
  };

  collective.commit(action);
  const Index sent = collective.transfer(step.messages, run_own);
  step.halo.run(ConstView(boundary), step.ghosts.transposed(), outs.second, epilogue, step.context);
  return sent;
}

}  // namespace tilemul::distributed
