#include "support/reference.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "support/tensor.hpp"

namespace tilemul::test {
namespace {

// In the order of DType: half the spacing of numbers near 1, and the smallest spacing of all.
constexpr std::array kRoundoff{0x1p-53, 0x1p-24, 0x1p-11, 0x1p-8};
constexpr std::array kSmallest{0x1p-1074, 0x1p-149, 0x1p-24, 0x1p-126};

struct Sum {
  double value = 0;
  double magnitude = 0;
  double terms = 0;

  void add(double product) {
    value += product;
    magnitude += std::abs(product);
    ++terms;
  }
};

double activated(double x, Activation activation) {
  switch (activation) {
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case Activation::gelu_tanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::silu:
      return x / (1 + std::exp(-x));
    default:
      return x;
  }
}

// In any order, a sum of n terms errs by at most n roundoffs times the sum of their magnitudes. The
// reference errs likewise in double precision. Stored partials, the epilogue and the last rounding
// add their own errors.
void finish(Expected& expected, const Sum& sum, double old, double bias, const Problem& problem,
            DType out_dtype, const Epilogue& epilogue) {
  const DType sum_dtype = sum_type(problem.dtype);
  const DType partial = problem.partial_dtype.value_or(sum_dtype);
  const double scaled_old = epilogue.beta == 0 ? 0 : epilogue.beta * old;
  const double before = epilogue.alpha * sum.value + scaled_old + bias;
  const double value = activated(before, epilogue.activation);

  const double unit = roundoff(sum_dtype) + roundoff(DType::float64);
  double error = sum.terms * unit * sum.magnitude;
  if (partial != sum_dtype)
    error += roundoff(partial) * sum.magnitude + sum.terms * smallest(partial);
  error = std::abs(epilogue.alpha) * (error + 4 * unit * sum.magnitude) +
          4 * unit * (std::abs(scaled_old) + std::abs(bias));
  // No activation is steeper than 1.13.
  if (epilogue.activation != Activation::none) error = 1.13 * error + 8 * unit * std::abs(before);
  if (sum.terms > 0 || value != 0) {
    error += roundoff(out_dtype) * (std::abs(value) + error) + smallest(out_dtype);
  }
  expected.values.push_back(value);
  expected.tolerances.push_back(error);
}

// Maps `index` in the broadcast leading axes `all` to a matrix of an operand with the axes `own`.
Index broadcast_index(Index index, const Dims& all, const Dims& own) {
  Index result = 0;
  Index weight = 1;
  for (int back = 1; back <= own.size(); ++back) {
    if (own[-back] != 1) result += index % all[-back] * weight;
    weight *= own[-back];
    index /= all[-back];
  }
  return result;
}

// Calls body(position in one matrix's values, row, column) for a group's elements, padding
// included.
template <class Body>
void for_each_element(const Pattern& pattern, Index group, const Body& body) {
  const auto [height, width] = pattern.block();
  const Index lines = pattern.grid().rows;
  for (Index line = 0; line < lines; ++line) {
    const auto starts = pattern.indptr().subspan(group * lines + line);
    for (Index block = starts[0]; block < starts[1]; ++block) {
      const Index first_col = pattern.indices()[block] * width;
      for (Index at = 0; at < height * width; ++at) {
        body(block * height * width + at, line * height + at / width, first_col + at % width);
      }
    }
  }
}

}  // namespace

std::vector<bool> present_values(const Pattern& pattern) {
  const auto words = pattern.masks();
  const auto bit = [&](Index at) { return (words[at / 64] >> at % 64 & 1) != 0; };
  Index next = (pattern.num_blocks() + 63) / 64 * 64;
  std::vector<bool> present;
  for (Index group = 0; group < pattern.num_masks(); ++group) {
    for_each_element(pattern, group, [&](Index position, Index row, Index col) {
      const bool is_partial = !words.empty() && bit(position / pattern.block().area());
      present.push_back(is_partial ? bit(next++)
                                   : row < pattern.shape().rows && col < pattern.shape().cols);
    });
  }
  return present;
}

Pattern masked_to(const Pattern& pattern, const std::vector<bool>& present) {
  const std::size_t flags = (pattern.num_blocks() + 63) / 64;
  std::vector<std::uint64_t> words(flags + (present.size() + 63) / 64);
  std::fill_n(words.begin(), flags, ~std::uint64_t{0});
  for (std::size_t at = 0; at < present.size(); ++at)
    words[flags + at / 64] |= std::uint64_t{present[at]} << at % 64;
  return pattern.with_masks(words);
}

double smallest(DType dtype) { return kSmallest.at(static_cast<std::size_t>(dtype)); }
double roundoff(DType dtype) { return kRoundoff.at(static_cast<std::size_t>(dtype)); }

void add_rounding(Expected& expected, DType dtype) {
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    double& error = expected.tolerances[i];
    if (error > 0)
      error += roundoff(dtype) * (std::abs(expected.values[i]) + error) + smallest(dtype);
  }
}

Expected reference_product(const Problem& problem, const BlockMatrix& sparse,
                           const ConstView& dense, const ConstView& out, const Epilogue& epilogue) {
  const Pattern& pattern = problem.pattern;
  const std::vector<bool> present = present_values(pattern);
  const bool on_left = problem.op == Op::sparse_dense;
  const std::vector<double> values = elements_of(sparse.values());
  const std::vector<double> x = elements_of(dense);
  const std::vector<double> old = elements_of(out);
  const std::vector<double> bias =
      epilogue.bias ? elements_of(*epilogue.bias) : std::vector<double>{};
  const bool bias_by_row = epilogue.bias && epilogue.bias->rank() == 2;

  const Shape result{out.shape[-2], out.shape[-1]};
  const Index width = dense.shape[-1];
  const Dims leading = out.shape.without_last(2);
  Expected expected;
  for (Index matrix = 0; matrix < leading.product(); ++matrix) {
    const Index first_value = broadcast_index(matrix / pattern.num_masks(),
                                              leading.without_last(pattern.groups() ? 1 : 0),
                                              sparse.values().shape.without_last(3)) *
                              pattern.num_blocks() * pattern.block().area();
    const Index first_x =
        broadcast_index(matrix, leading, dense.shape.without_last(2)) * dense.shape[-2] * width;
    std::vector<Sum> sums(result.area());
    for_each_element(pattern, matrix % pattern.num_masks(),
                     [&](Index position, Index row, Index col) {
                       if (!present[position]) return;
                       if (problem.transpose) std::swap(row, col);
                       const double value = values[first_value + position];
                       if (on_left) {
                         for (Index j = 0; j < result.cols; ++j)
                           sums[row * result.cols + j].add(value * x[first_x + col * width + j]);
                       } else {
                         for (Index i = 0; i < result.rows; ++i)
                           sums[i * result.cols + col].add(x[first_x + i * width + row] * value);
                       }
                     });
    for (Index at = 0; at < result.area(); ++at) {
      const double offset =
          bias.empty() ? 0 : bias[bias_by_row ? at / result.cols : at % result.cols];
      finish(expected, sums[at], old[matrix * result.area() + at], offset, problem, out.dtype,
             epilogue);
    }
  }
  return expected;
}

Expected reference_sampled(const Problem& problem, const ConstView& lhs, const ConstView& rhs,
                           const ConstView& out, const Epilogue& epilogue) {
  const Pattern& pattern = problem.pattern;
  const Shape shape = pattern.shape();
  const Index inner = lhs.shape[-1];
  const std::vector<double> a = elements_of(lhs);
  const std::vector<double> b = elements_of(rhs);
  const std::vector<double> old = elements_of(out);

  const Dims lhs_leading = lhs.shape.without_last(2);
  const Dims rhs_leading = rhs.shape.without_last(2);
  Dims leading = lhs_leading.size() > rhs_leading.size() ? lhs_leading : rhs_leading;
  for (const Dims& own : {lhs_leading, rhs_leading}) {
    for (int back = 1; back <= own.size(); ++back) {
      if (own[-back] != 1) leading[-back] = own[-back];
    }
  }

  std::vector<Sum> sums(old.size());
  const std::vector<bool> present = present_values(pattern);
  std::vector<bool> dropped(old.size());
  const Index per_matrix = pattern.num_blocks() * pattern.block().area();
  for (Index matrix = 0; matrix < leading.product(); ++matrix) {
    const Index first = epilogue.sum_batch ? 0 : matrix / pattern.num_masks() * per_matrix;
    const Index first_a = broadcast_index(matrix, leading, lhs_leading) * shape.rows * inner;
    const Index first_b = broadcast_index(matrix, leading, rhs_leading) * inner * shape.cols;
    for_each_element(pattern, matrix % pattern.num_masks(),
                     [&](Index position, Index row, Index col) {
                       dropped[first + position] = !present[position] ||
                                                   (problem.keep == Keep::lower && col > row) ||
                                                   (problem.keep == Keep::upper && col < row);
                       if (dropped[first + position]) return;
                       for (Index k = 0; k < inner; ++k) {
                         sums[first + position].add(a[first_a + row * inner + k] *
                                                    b[first_b + k * shape.cols + col]);
                       }
                     });
  }
  Expected expected;
  for (std::size_t at = 0; at < sums.size(); ++at) {
    finish(expected, sums[at], dropped[at] ? 0 : old[at], 0, problem, out.dtype, epilogue);
  }
  return expected;
}

}  // namespace tilemul::test
