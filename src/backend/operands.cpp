#include "backend/operands.hpp"

#include "backend/buffers.hpp"
#include "matrix/grid.hpp"
#include "schedule/canonical.hpp"

namespace tilemul {
namespace {

// The extent or stride of an axis counted from the end, as broadcasting sees it.
Index extent_from_end(const Dims& shape, int back) {
  return back <= shape.size() ? shape[-back] : 1;
}

Index stride_from_end(const ConstView& view, int back) {
  return extent_from_end(view.shape, back) == 1 ? 0 : view.strides[-back];
}

Dims broadcast(const Dims& a, const Dims& b) {
  Dims shape;
  for (int back = std::max(a.size(), b.size()); back > 0; --back) {
    const Index x = extent_from_end(a, back);
    const Index y = extent_from_end(b, back);
    if (x != y && x != 1 && y != 1) {
      fail<ShapeError>("the operands' batch shapes ", a, " and ", b, " do not broadcast");
    }
    shape.push_back(x == 1 ? y : x);
  }
  return shape;
}

// The strides with which a view walks `batch`, whose axes come before its last `inner` ones.
Dims batch_strides(const ConstView& view, int inner, const Dims& batch) {
  Dims strides;
  for (int back = batch.size(); back > 0; --back)
    strides.push_back(stride_from_end(view, inner + back));
  return strides;
}

int matrix_axes(std::optional<Index> groups) { return groups ? 3 : 2; }

void check_groups(const Dims& shape, std::optional<Index> groups, std::string_view argument) {
  const Index extent = extent_from_end(shape, 3);
  if (groups && extent != *groups && extent != 1) {
    fail<ShapeError>(argument, " has shape ", shape, "; a pattern with ", *groups,
                     " groups needs [..., ", *groups, ", rows, cols]");
  }
}

void check_dtype(const ConstView& view, DType planned, std::string_view argument) {
  if (view.dtype != planned) {
    fail<DTypeError>(argument, " has dtype ", view.dtype, "; the product is planned for ", planned);
  }
}

void check_out(const View& out, const Dims& shape, const Problem& problem,
               const Epilogue& epilogue) {
  check_writable(out, shape, "out", Numbers::real_or_complex);
  check_dtype(out, epilogue.out_dtype.value_or(*problem.out_dtype), "out");
  check_out_dtype(problem.dtype, out.dtype);
  if (is_complex(out.dtype) && epilogue.activation != Activation::none)
    fail<DTypeError>("the result has dtype ", out.dtype, ", and ", name(epilogue.activation),
                     " needs real numbers");
}

void check_input(const ConstView& input, const View& out, std::string_view argument) {
  check_readable(input, argument, is_complex(out.dtype) ? Numbers::real_or_complex : Numbers::real);
  check_apart(out, "out", input, argument);
}

// A vector is one column on the right of a product, and one row on its left.
template <class Void>
BasicView<Void> as_matrix(BasicView<Void> view, Op op) {
  view.shape.push_back(1);
  view.strides.push_back(0);
  return op == Op::sparse_dense ? view : view.transposed();
}

template <class Void, class Byte = ByteOf<Void>>
StridedBatch<Byte> strided_batch_of(const BasicView<Void>& view, int axes, const Dims& batch) {
  // An axis of one element may have any stride. Treating it as contiguous enables the fast paths.
  const auto stride = [&](int back) { return view.shape[-back] == 1 ? 1 : view.strides[-back]; };
  return {{static_cast<Byte*>(view.data), view.dtype, stride(2), stride(1)},
          axes == 3 ? stride_from_end(view, 3) : 0,
          batch_strides(view, axes, batch)};
}

ConstMatrixRef bias_matrix(const ConstView& bias, Shape result, bool is_vector, Op op) {
  const auto* data = static_cast<const std::byte*>(bias.data);
  const bool is_column = bias.shape == Dims{result.rows, 1} ||
                         (is_vector && op == Op::sparse_dense && bias.shape == Dims{result.rows});
  if (is_column) return {data, bias.dtype, bias.strides[0], 0};
  if (bias.shape == Dims{result.cols} || bias.shape == Dims{1, result.cols}) {
    return {data, bias.dtype, 0, stride_from_end(bias, 1)};
  }
  fail<ShapeError>("bias has shape ", bias.shape, "; a ", result, " result takes [", result.cols,
                   "] or [", result.rows, ", 1]");
}

}  // namespace

Dims product_shape(const Problem& problem, const ConstView& values, const Dims& dense) {
  const Shape stored = problem.pattern.shape();
  const Shape sides = problem.transpose ? stored.transposed() : stored;
  const std::optional<Index> groups = problem.pattern.groups();
  const bool on_left = problem.op == Op::sparse_dense;
  const auto [outer, inner] = on_left ? sides : sides.transposed();
  if (dense.size() == 0 || dense[on_left && dense.size() > 1 ? -2 : -1] != inner) {
    fail<ShapeError>("the dense operand has shape ", dense, "; on the ", on_left ? "right" : "left",
                     " of a ", sides, " matrix it needs ", inner, on_left ? " rows" : " columns");
  }
  check_groups(dense, groups, "the dense operand");
  Dims shape = broadcast(values.shape.without_last(3), dense.without_last(matrix_axes(groups)));
  if (groups) shape.push_back(*groups);
  if (dense.size() > 1 && !on_left) shape.push_back(dense[-2]);
  shape.push_back(outer);
  if (dense.size() > 1 && on_left) shape.push_back(dense[-1]);
  return shape;
}

Dims sampled_shape(const Dims& lhs, const Dims& rhs, const Pattern& pattern, bool sum_batch) {
  const Shape sides = pattern.shape();
  if (lhs.size() < 2 || rhs.size() < 2 || lhs[-2] != sides.rows || rhs[-1] != sides.cols ||
      lhs[-1] != rhs[-2]) {
    fail<ShapeError>("the operands have shapes ", lhs, " and ", rhs, "; a ", sides,
                     " pattern needs [..., ", sides.rows, ", inner] and [..., inner, ", sides.cols,
                     "]");
  }
  check_groups(lhs, pattern.groups(), "lhs");
  check_groups(rhs, pattern.groups(), "rhs");
  const int axes = matrix_axes(pattern.groups());
  const Dims batch = broadcast(lhs.without_last(axes), rhs.without_last(axes));
  return values_shape(sum_batch ? Dims{} : batch, pattern);
}

StridedBatch<const std::byte> blocks_of(const ConstView& values, const Dims& batch) {
  return strided_batch_of(values, 3, batch);
}

StridedBatch<std::byte> blocks_of(const View& values, const Dims& batch) {
  return strided_batch_of(values, 3, batch);
}

ProductCall product_call(const Problem& problem, const ConstView& values, bool packed,
                         const ConstView& dense, const View& out, const Epilogue& epilogue) {
  if (epilogue.sum_batch) fail<ArgumentError>("sum_batch applies only to the sampled product");
  const Op op = problem.op;
  const bool is_int8 = problem.dtype == DType::int8;
  if (is_int8) check_int8_device(dense.device);
  if (!is_int8) check_dtype(dense, problem.dtype, "the dense operand");
  check_out(out, product_shape(problem, values, dense.shape), problem, epilogue);
  check_input(dense, out, "the dense operand");
  if (packed || is_int8) {
    check_same_device(out, "out", values, "the bound matrix");
  } else {
    check_input(values, out, "the sparse operand's values");
  }

  const bool is_vector = dense.rank() == 1;
  const ConstView operand = is_vector ? as_matrix(dense, op) : dense;
  const View result = is_vector ? as_matrix(out, op) : out;
  const int axes = matrix_axes(problem.pattern.groups());
  const Dims batch = result.shape.without_last(axes);
  ProductCall call{.device = out.device,
                   .batch = batch,
                   .size = result.shape[op == Op::sparse_dense ? -1 : -2],
                   .lhs = blocks_of(values, batch),
                   .rhs = strided_batch_of(operand, axes, batch),
                   .out = strided_batch_of(result, axes, batch),
                   .epilogue = {epilogue.alpha, epilogue.beta, epilogue.activation},
                   .packed = packed};
  if (call.size > kMaxSide) fail<ShapeError>("the dense operand has a side beyond ", kMaxSide);
  if (epilogue.bias) {
    check_input(*epilogue.bias, out, "bias");
    call.epilogue.bias =
        bias_matrix(*epilogue.bias, {result.shape[-2], result.shape[-1]}, is_vector, op);
  }
  if (op == Op::dense_sparse) {
    call.rhs.first = call.rhs.first.transposed();
    call.out.first = call.out.first.transposed();
    call.epilogue.bias = call.epilogue.bias.transposed();
  }
  return call;
}

ProductCall sampled_call(const Problem& problem, const ConstView& lhs, const ConstView& rhs,
                         const View& out, const Epilogue& epilogue) {
  if (epilogue.bias || epilogue.activation != Activation::none) {
    fail<ArgumentError>("the sampled product takes neither a bias nor an activation");
  }
  check_dtype(lhs, problem.dtype, "lhs");
  check_dtype(rhs, problem.dtype, "rhs");
  check_out(out, sampled_shape(lhs.shape, rhs.shape, problem.pattern, epilogue.sum_batch), problem,
            epilogue);
  check_input(lhs, out, "lhs");
  check_input(rhs, out, "rhs");
  if (lhs.shape[-1] > kMaxSide) fail<ShapeError>("the inner dimension is beyond ", kMaxSide);

  const int axes = matrix_axes(problem.pattern.groups());
  const Dims batch = broadcast(lhs.shape.without_last(axes), rhs.shape.without_last(axes));
  return {.device = out.device,
          .batch = batch,
          .size = lhs.shape[-1],
          .lhs = strided_batch_of(lhs, axes, batch),
          .rhs = strided_batch_of(rhs, axes, batch),
          .out = strided_batch_of(out, 3, batch),
          .epilogue = {epilogue.alpha, epilogue.beta},
          .sum_batch = epilogue.sum_batch};
}

ProductCall with_batch_folded(ProductCall call) {
  ConstMatrixRef& dense = call.rhs.first;
  MatrixRef& out = call.out.first;
  for (int axis = call.batch.size() - 1; axis >= 0; --axis) {
    const Index count = call.batch[axis];
    const Index dense_stride = call.rhs.batch_strides[axis];
    const Index out_stride = call.out.batch_strides[axis];
    const bool continues = call.size == 1 || (dense_stride == call.size * dense.col_stride &&
                                              out_stride == call.size * out.col_stride);
    if (count <= 1 || !continues || call.lhs.batch_strides[axis] != 0 ||
        (call.epilogue.bias.col_stride != 0 && call.size > 1) || call.size * count > kMaxSide) {
      continue;
    }
    if (call.size == 1) {
      dense.col_stride = dense_stride;
      out.col_stride = out_stride;
      call.epilogue.bias.col_stride = 0;
    }
    call.size *= count;
    call.batch[axis] = 1;
  }
  return call;
}

ConstView values_of(const QuantizedMatrix& matrix) {
  return {matrix.values().data(), DType::int8, values_shape({}, matrix.pattern())};
}

void check_int8_device(int device) {
  if (device != kHost) {
    fail<DeviceError>("int8 products run on the CPU alone, not on ", place_name(device),
                      "; for a GPU, dequantise the matrix");
  }
}

template <class Sparse>
void check_sparse(const Problem& problem, const Sparse& sparse) {
  if (sparse.pattern() != problem.pattern) {
    const auto summary = [](const Pattern& pattern) {
      return concat(describe(pattern), ", ", pattern.num_blocks(), " stored");
    };
    fail<PatternError>("the sparse operand's pattern (", summary(sparse.pattern()),
                       ") is not the planned one (", summary(problem.pattern), ")");
  }
  const ConstView values = values_of(sparse);
  if (values.dtype != DType::int8)
    check_readable(values, "the sparse operand's values", Numbers::real_or_complex);
  check_dtype(values, problem.dtype, "the sparse operand");
  if (sparse.is_transposed() && !problem.transpose) {
    fail<ArgumentError>(
        "the sparse operand is transposed, but the plan was made without transpose");
  }
}

template void check_sparse(const Problem&, const BlockMatrix&);
template void check_sparse(const Problem&, const QuantizedMatrix&);

}  // namespace tilemul
