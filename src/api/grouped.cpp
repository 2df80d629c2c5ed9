#include "backend/grouped.hpp"

#include "api/devices.hpp"
#include "api/expert_plans.hpp"
#include "backend/buffers.hpp"
#include "backend/operands.hpp"
#include "cpu/model/machine.hpp"
#include "matrix/grid.hpp"

namespace tilemul {
namespace {

// What the three kinds of experts have in common.
struct Stack {
  ConstView values;
  Index count;
  Shape sides;
  std::optional<Pattern> pattern{};
  bool transposed = false;
};

Stack stack_of(const ConstView& dense) {
  if (dense.rank() != 3)
    fail<ShapeError>("w has shape ", dense.shape, "; expected [experts, rows, cols]");
  return {dense, dense.shape[0], {dense.shape[1], dense.shape[2]}};
}

template <class Sparse>
Stack stack_of(const Sparse& sparse) {
  const Pattern& pattern = sparse.pattern();
  const ConstView values = values_of(sparse);
  if (values.rank() != (pattern.groups() ? 3 : 4)) {
    fail<ShapeError>(
        "w has values of shape ", values.shape, " on a pattern of ", describe(pattern),
        "; experts need either a pattern with groups, or values with one leading axis");
  }
  return {values, pattern.groups().value_or(values.shape[0]), sparse.shape(), pattern,
          sparse.is_transposed()};
}

Stack stack_of_any(const Experts& w) {
  return std::visit([](const auto& each) { return stack_of(each); }, w);
}

Dims result_shape(const Dims& x, const Stack& w) {
  if (x.size() != 2 || x[1] != w.sides.rows) {
    fail<ShapeError>("x has shape ", x, "; experts of ", w.sides, " need [tokens, ", w.sides.rows,
                     "]");
  }
  return {x[0], w.sides.cols};
}

void check_input(const ConstView& input, const View& out, std::string_view argument) {
  check_readable(input, argument);
  check_apart(out, "out", input, argument);
}

void check_like_x(const ConstView& other, const ConstView& x, std::string_view argument) {
  if (other.dtype != x.dtype) {
    fail<DTypeError>(argument, " has dtype ", other.dtype, ", but x has ", x.dtype,
                     "; convert one of them");
  }
}

// Reads each end only once, so that a caller who changes them meanwhile cannot bypass the checks.
std::vector<Index> checked_starts(const GroupEnds& ends, Index rows) {
  std::vector<Index> starts{0};
  starts.reserve(ends.count + 1);
  for (Index at = 0; at < ends.count; ++at) {
    const Index end = ends.is_64_bit
                          ? static_cast<const std::int64_t*>(ends.data)[at * ends.stride]
                          : static_cast<const std::int32_t*>(ends.data)[at * ends.stride];
    if (end < 0) fail<ArgumentError>("ends[", at, "] is ", end, "; it cannot be negative");
    if (end < starts.back()) {
      fail<ArgumentError>("ends falls from ", starts.back(), " to ", end, " at position ", at,
                          "; it must hold the running totals of the groups' sizes");
    }
    if (end > rows)
      fail<ArgumentError>("ends[", at, "] is ", end, ", but x has only ", rows, " rows");
    starts.push_back(end);
  }
  return starts;
}

// An axis of one element may have any stride. Treating it as contiguous enables the fast paths.
template <class Void>
BasicMatrixRef<ByteOf<Void>> matrix_of(const BasicView<Void>& view) {
  const auto stride = [&](int axis) { return view.shape[axis] == 1 ? 1 : view.strides[axis]; };
  return {static_cast<ByteOf<Void>*>(view.data), view.dtype, stride(-2), stride(-1)};
}

template <class Void>
ExpertValues<ByteOf<Void>> expert_values(const BasicView<Void>& view, bool is_sparse) {
  const auto stride = [&](int axis) { return view.shape[axis] == 1 ? 0 : view.strides[axis]; };
  if (!is_sparse) return {matrix_of(view), stride(0), 0};
  return {matrix_of(view), view.rank() == 4 ? stride(0) : 0, view.strides[-3]};
}

GroupedOperands operands_of(const ConstView& x, const GroupEnds& ends, const Stack& w,
                            const View& out) {
  check_input(x, out, "x");
  if (std::max({x.shape[0], w.sides.rows, w.sides.cols, w.count}) > kMaxSide)
    fail<ShapeError>("x or w has a side beyond ", kMaxSide);
  if (ends.count != w.count)
    fail<ShapeError>("ends has ", ends.count, " entries, but there are ", w.count, " experts");
  if (ends.device != kHost && ends.device != out.device) {
    fail<ArgumentError>("ends is on ", place_name(ends.device), ", but x on ",
                        place_name(out.device), "; it must be there too, or on the host");
  }
  const auto address = reinterpret_cast<std::uintptr_t>(ends.data);
  if (ends.count > 0 && (address == 0 || address % (ends.is_64_bit ? 8 : 4) != 0))
    fail<ArgumentError>("ends is null, or not aligned to its integers");
  return {out.device,
          ends,
          ends.device == kHost ? checked_starts(ends, x.shape[0]) : std::vector<Index>{},
          x.shape[0],
          w.sides,
          matrix_of(x),
          w.pattern};
}

// The target must outlive the result.
auto plans_for(const Problem& problem, const Target& target) {
  return [problem, &target, &plans = ExpertPlans::of(problem.pattern)](
             Index expert, Index size) -> const Executor& {
    Problem sized = problem;
    sized.size = size;
    return plans.get(sized, expert, target);
  };
}

}  // namespace

Dims grouped_matmul_shape(const Dims& x, const Experts& w) {
  return result_shape(x, stack_of_any(w));
}

void grouped_matmul(const ConstView& x, const Experts& w, const GroupEnds& ends, const View& out,
                    const std::optional<ConstView>& bias, const Target& target,
                    const Context& context) {
  const Stack stack = stack_of_any(w);
  check_writable(out, result_shape(x.shape, stack), "out");
  const auto* quantized = std::get_if<QuantizedMatrix>(&w);
  if (quantized != nullptr) {
    check_int8_device(x.device);
  } else {
    check_input(stack.values, out, "w");
    check_like_x(stack.values, x, "w");
  }
  GroupedCall call{operands_of(x, ends, stack, out),
                   expert_values(stack.values, stack.pattern.has_value()), matrix_of(out)};
  if (bias) {
    check_shaped(*bias, {stack.count, stack.sides.cols}, "bias");
    check_apart(out, "out", *bias, "bias");
    call.bias = matrix_of(*bias);
  }
  call.transposed = stack.transposed;
  if (const auto* sparse = std::get_if<BlockMatrix>(&w)) call.zero_fill = sparse->has_zero_fill();
  if (quantized != nullptr) call.scales = quantized->scales().data();

  const Backend& backend = backend_for(target, call.device);
  const Target host = cpu::host_of(target);
  if (stack.pattern && call.device == kHost) {
    call.executor_for = plans_for({.op = Op::dense_sparse,
                                   .pattern = *stack.pattern,
                                   .dtype = stack.values.dtype,
                                   .transpose = stack.transposed},
                                  host);
  }
  if (out.shape.product() > 0) backend.grouped_matmul(call, host, context);
}

void grouped_matmul_grad(const ConstView& x, const ConstView& dy, const GroupEnds& ends,
                         const View& out, const std::optional<Pattern>& pattern,
                         const Target& target, const Context& context) {
  if (x.rank() != 2 || dy.rank() != 2 || x.shape[0] != dy.shape[0]) {
    fail<ShapeError>("x and dy have shapes ", x.shape, " and ", dy.shape,
                     "; expected two matrices with a row for each token");
  }
  const Shape sides{x.shape[1], dy.shape[1]};
  if (pattern && pattern->shape() != sides)
    fail<ShapeError>("x and dy give experts of ", sides, ", but the pattern is ",
                     describe(*pattern));
  const std::optional<Index> groups = pattern ? pattern->groups() : std::nullopt;
  const Stack stack{out, groups.value_or(ends.count), sides, pattern};
  check_writable(out,
                 pattern ? values_shape(groups ? Dims{} : Dims{stack.count}, *pattern)
                         : Dims{stack.count, sides.rows, sides.cols},
                 "out");
  check_input(dy, out, "dy");
  check_like_x(dy, x, "dy");
  GroupedGradCall call{operands_of(x, ends, stack, out), matrix_of(dy),
                       expert_values(out, pattern.has_value())};

  const Backend& backend = backend_for(target, call.device);
  const Target host = cpu::host_of(target);
  if (pattern && call.device == kHost)
    call.executor_for = plans_for({.op = Op::sampled, .pattern = *pattern, .dtype = x.dtype}, host);
  if (out.shape.product() > 0) backend.grouped_matmul_grad(call, host, context);
}

}  // namespace tilemul
