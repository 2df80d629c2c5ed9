#include "tilemul/softmax.hpp"

#include "api/devices.hpp"
#include "backend/buffers.hpp"
#include "backend/operands.hpp"
#include "cpu/model/machine.hpp"
#include "matrix/grid.hpp"

namespace tilemul {
namespace {

bool is_same_memory(const ConstView& a, const ConstView& b) {
  return a.data == b.data && a.dtype == b.dtype && a.device == b.device &&
         has_strides(a, b.strides);
}

// The caller must have checked `out` already.
StridedBatch<const std::byte> input_blocks(const ConstView& values, const View& out,
                                           std::string_view argument) {
  check_shaped(values, out.shape, argument);
  if (!is_same_memory(values, out)) check_apart(out, "out", values, argument);
  return blocks_of(values, out.shape.without_last(3));
}

SoftmaxCall softmax_call(const BlockMatrix& matrix, const View& out, std::string_view argument) {
  check_writable(out, matrix.values().shape, "out");
  const Dims batch = out.shape.without_last(3);
  return {.device = out.device,
          .pattern = matrix.pattern(),
          .transposed = matrix.is_transposed(),
          .batch = batch,
          .input = input_blocks(matrix.values(), out, argument),
          .out = blocks_of(out, batch)};
}

void run(const SoftmaxCall& call, const Target& target, const Context& context) {
  backend_for(target, call.device).softmax(call, cpu::host_of(target), context);
}

}  // namespace

void softmax(const BlockMatrix& scores, const View& out, Keep keep, const Target& target,
             const Context& context) {
  SoftmaxCall call = softmax_call(scores, out, "the scores");
  call.keep = keep;
  run(call, target, context);
}

void softmax_grad(const BlockMatrix& y, const BlockMatrix& dy, const View& out,
                  const Target& target, const Context& context) {
  if (dy.pattern() != y.pattern()) {
    fail<PatternError>("dy has another pattern (", describe(dy.pattern()), ") than y (",
                       describe(y.pattern()), ")");
  }
  if (dy.is_transposed() != y.is_transposed()) {
    fail<ArgumentError>("only one of y and dy is transposed");
  }
  if (dy.dtype() != y.dtype()) {
    fail<DTypeError>("dy has dtype ", dy.dtype(), ", but y has ", y.dtype());
  }
  SoftmaxCall call = softmax_call(y, out, "y");
  call.gradients = input_blocks(dy.values(), out, "dy");
  run(call, target, context);
}

}  // namespace tilemul
