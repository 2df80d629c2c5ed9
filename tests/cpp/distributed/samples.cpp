#include <cmath>

#include "distributed/ranks.hpp"
#include "matrix/grid.hpp"

namespace tilemul::test {

Sample::Sample(const Pattern& pattern, DType dtype, Random& random, Strides strides)
    : values(dtype, values_shape({}, pattern), strides), matrix(pattern, values.view()) {
  values.randomize(random);
  fill_absent(values, pattern, NAN);
}

Sample Sample::rows(std::span<const Index> block_rows) const {
  const Pattern& whole = matrix.pattern();
  const Shape block = whole.block();
  const std::vector<double> elements = values.elements();
  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  std::vector<double> taken;
  const std::vector<bool> all_present = present_values(whole);
  std::vector<bool> present;
  Shape shape{0, whole.shape().cols};
  for (const Index row : block_rows) {
    const Range run{whole.indptr()[row], whole.indptr()[row + 1]};
    indices.insert(indices.end(), whole.indices().begin() + run.begin,
                   whole.indices().begin() + run.end);
    taken.insert(taken.end(), elements.begin() + run.begin * block.area(),
                 elements.begin() + run.end * block.area());
    present.insert(present.end(), all_present.begin() + run.begin * block.area(),
                   all_present.begin() + run.end * block.area());
    indptr.push_back(std::ssize(indices));
    shape.rows += std::min(block.rows, whole.shape().rows - row * block.rows);
  }
  const Pattern pattern = masked_to(Pattern::from_bsr(indptr, indices, block, shape), present);
  Sample some = *this;
  some.values = Tensor(matrix.dtype(), values_shape({}, pattern), taken);
  some.matrix = BlockMatrix(pattern, some.values.view());
  return some;
}

Tensor rows_of(const ConstView& whole, std::span<const Index> rows, Strides strides) {
  Dims shape = whole.shape;
  shape[0] = std::ssize(rows);
  const Index width = whole.rank() == 1 ? 1 : shape[1];
  const std::vector<double> elements = elements_of(whole);
  Tensor some(whole.dtype, shape, strides);
  for (Index at = 0; at < shape.product(); ++at) {
    some.set(at, elements[rows[at / width] * width + at % width]);
  }
  return some;
}

Pattern band(Range block_rows, Index count, Index side, Index reach) {
  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  for (Index row = block_rows.begin; row < block_rows.end; ++row) {
    for (const Index column : {row - reach, row - 1, row, row + 1, row + reach}) {
      if (column >= 0 && column < count) indices.push_back(static_cast<std::int32_t>(column));
    }
    indptr.push_back(std::ssize(indices));
  }
  return Pattern::from_bsr(indptr, indices, {side, side}, {block_rows.size() * side, count * side});
}

void check_product(const DistributedMatrix& matrix, const BlockMatrix& whole, Random& random) {
  const DType dtype = whole.dtype();
  const Index size = pick(random, std::array{-1, -1, 0, 1, 3, 16, 37});
  const Index width = std::abs(size);
  const auto rows = [&](Index count) { return size < 0 ? Dims{count} : Dims{count, size}; };
  const auto strides = [&] { return size < 0 ? Strides::row_major : pick(random, kAllStrides); };
  const Shape shape = matrix.shape();
  const Tensor x(dtype, rows(shape.cols));
  const Tensor old(chance(random, 0.7) ? dtype : pick(random, kAllDTypes), rows(shape.rows));
  const bool is_by_row = chance(random, 0.5);
  const Tensor bias(dtype, is_by_row ? Dims{shape.rows, 1} : Dims{width});
  x.randomize(random);
  bias.randomize(random);
  Epilogue epilogue;
  if (chance(random, 0.5)) {
    epilogue = {.alpha = -0.5, .beta = chance(random, 0.5) ? 2.0 : 0.0};
    if (chance(random, 0.5)) epilogue.activation = Activation::relu;
    if (chance(random, 0.5)) epilogue.bias = bias.view();
  }
  if (epilogue.beta != 0) old.randomize(random);

  const auto as_matrix = [&](const Tensor& tensor) {
    return ConstView(tensor.view().data, tensor.view().dtype, {tensor.view().shape[0], width});
  };
  const Problem problem{.pattern = whole.pattern(),
                        .dtype = dtype,
                        .transpose = matrix.is_transposed(),
                        .out_dtype = old.view().dtype};
  const Expected all = reference_product(problem, whole, as_matrix(x), as_matrix(old), epilogue);
  Expected expected;
  for (const Index row : matrix.rows()) {
    for (Index at = row * width; at < (row + 1) * width; ++at) {
      expected.values.push_back(all.values[at]);
      expected.tolerances.push_back(all.tolerances[at]);
    }
  }

  const Tensor own_x = rows_of(x.view(), matrix.columns(), strides());
  const Tensor out = rows_of(old.view(), matrix.rows(), strides());
  std::optional<Tensor> own_bias;
  if (epilogue.bias && is_by_row) {
    ConstView view = own_bias.emplace(rows_of(bias.view(), matrix.rows())).view();
    // That of a vector may be a vector too.
    if (size < 0 && chance(random, 0.5))
      view = {view.data, dtype, {view.shape[0]}, {view.strides[0]}};
    epilogue.bias = view;
  }
  matrix.matmul(own_x.view(), out.view(), epilogue);
  EXPECT_TRUE(matches(out.view(), expected));
  EXPECT_TRUE(out.gaps_are_untouched());
  EXPECT_EQ(matrix.bytes_sent(),
            matrix.report(width).per_rank[matrix.exchange().rank()].bytes_sent);
}

}  // namespace tilemul::test
