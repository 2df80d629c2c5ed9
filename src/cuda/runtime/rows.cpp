// Launches the kernel that works on each row of a block matrix.

#include "backend/operands.hpp"
#include "cuda/kernels/entry_points.hpp"
#include "cuda/runtime/operations.hpp"
#include "cuda/runtime/resident_pattern.hpp"

namespace tilemul::cuda {
namespace {

void queue_rows(const SoftmaxCall& call, RowsArgs::Operation operation, const Stream& stream) {
  const RowsArgs args{
      .operation = operation,
      .keep = call.keep,
      .batch = batch_of(call.batch),
      .input = matrices_of(call.input, call.transposed),
      .gradients = matrices_of(call.gradients.value_or(call.input), call.transposed),
      .out = matrices_of(call.out, call.transposed)};
  cuda::queue_rows(call.pattern, call.transposed, args, call.batch.product(), stream);
}

}  // namespace

void queue_rows(const Pattern& pattern, bool transposed, RowsArgs args, Index matrices,
                const Stream& stream) {
  if (matrices == 0 || pattern.num_blocks() == 0) return;
  const ResidentPattern& kept = ResidentPattern::of(pattern, transposed);
  args.block_rows = kept.on(stream);
  const auto [height, width] = args.block_rows.block;
  const Index num_block_rows = pattern.num_masks() * args.block_rows.per_group;
  args.rows = num_block_rows * height;
  // Each lane gets about four elements of an average row. A very long row asks for more lanes.
  args.lanes =
      lanes_for(std::max(pattern.num_blocks() / num_block_rows, kept.longest() / 64) * width / 4);
  stream.launch(rows_kernel(sum_type(args.input.first.dtype)),
                {ceil_div(args.rows, kProductThreads / args.lanes), 1, matrices}, args);
}

void run_softmax(const SoftmaxCall& call, const Target& /*target*/, const Context& context) {
  queue_rows(call, call.gradients ? RowsArgs::softmax_gradient : RowsArgs::softmax,
             Stream(call.device, context));
}

void copy_values(const Pattern& pattern, const ConstView& from, const View& to,
                 const Context& context) {
  const Dims batch = from.shape.without_last(3);
  queue_rows({to.device, pattern, false, batch, blocks_of(from, batch), blocks_of(to, batch)},
             RowsArgs::copy, Stream(to.device, context));
}

}  // namespace tilemul::cuda
