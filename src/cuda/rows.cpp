// Launches the kernel that works on each row of a block matrix.

#include "cuda/kernels.hpp"
#include "cuda/operands.hpp"
#include "cuda/pattern_lines.hpp"

namespace tilemul::cuda {
namespace {

void queue_rows(const SoftmaxCall& call, RowsJob::Operation operation, const Stream& stream) {
  if (call.batch.product() == 0 || call.pattern.num_blocks() == 0) return;
  const PatternLines& kept = PatternLines::of(call.pattern, call.transposed);
  const Lines lines = kept.on(stream);
  const Index num_lines = call.pattern.num_masks() * lines.per_group;
  const RowsJob job{
      .operation = operation,
      .keep = call.keep,
      .lines = lines,
      .rows = num_lines * lines.block.rows,
      // About four elements of a mean row for each, but few of the longest.
      .lanes = lanes_for(std::max(call.pattern.num_blocks() / num_lines, kept.longest() / 64) *
                         lines.block.cols / 4),
      .batch = batch_of(call.batch),
      .input = matrices_of(call.input, call.transposed),
      .gradients = matrices_of(call.gradients.value_or(call.input), call.transposed),
      .out = matrices_of(call.out, call.transposed)};
  stream.launch(rows_kernel(sum_type(call.input.first.dtype)),
                {ceil_div(job.rows, kProductThreads / job.lanes), 1, call.batch.product()}, job);
}

template <class Void>
Stack<ByteOf<Void>> stack_of(const BasicView<Void>& values) {
  return {{static_cast<ByteOf<Void>*>(values.data), values.dtype, values.strides[-2],
           values.strides[-1]},
          values.strides[-3],
          values.strides.without_last(3)};
}

}  // namespace

void run_softmax(const SoftmaxCall& call, int device, const Context& context) {
  queue_rows(call, call.gradients ? RowsJob::softmax_gradient : RowsJob::softmax,
             Stream(device, context));
}

void copy_values(const Pattern& pattern, const ConstView& from, const View& to,
                 const Context& context) {
  queue_rows({pattern, false, from.shape.without_last(3), stack_of(from), stack_of(to)},
             RowsJob::copy, Stream(to.device, context));
}

}  // namespace tilemul::cuda
