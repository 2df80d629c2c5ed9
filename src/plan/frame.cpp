#include "plan/frame.hpp"

#include <algorithm>

#include "matrix/support.hpp"

namespace tilemul {
namespace {

constexpr std::array<std::string_view, 3> kOpNames{"sparse_dense", "dense_sparse", "sampled"};
constexpr std::array<std::string_view, 2> kEffortNames{"estimate", "measure"};

constexpr Index kSamples = 64;

double locality_of(const Pattern& pattern) {
  // About as many rows of a panel as an L1 cache holds.
  constexpr Index kRecentElements = 160;
  const Index recent = std::max<Index>(1, kRecentElements / pattern.block().cols);
  const auto indices = pattern.indices();
  const Index samples = std::min(kSamples, pattern.num_blocks());
  Index hits = 0;
  for (Index sample = 0; sample < samples; ++sample) {
    const Index at = (2 * sample + 1) * pattern.num_blocks() / (2 * samples);
    const auto before = indices.first(at).last(std::min(at, recent));
    hits += std::find(before.begin(), before.end(), indices[at]) != before.end() ? 1 : 0;
  }
  return samples == 0 ? 0 : static_cast<double>(hits) / static_cast<double>(samples);
}

double stacking_of(const Pattern& pattern, bool by_columns) {
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  const auto has = [&](Index row, Index col) {
    return row >= 0 && row + 1 < std::ssize(indptr) &&
           std::binary_search(indices.begin() + indptr[row], indices.begin() + indptr[row + 1],
                              col);
  };
  const Index samples = pattern.block().area() == 1 ? std::min(kSamples, pattern.num_blocks()) : 0;
  Index hits = 0;
  for (Index sample = 0; sample < samples; ++sample) {
    const Index at = (2 * sample + 1) * pattern.num_blocks() / (2 * samples);
    const Index row = std::upper_bound(indptr.begin(), indptr.end(), at) - indptr.begin() - 1;
    const auto near = [&](Index step) {
      return by_columns ? has(row, indices[at] + step) : has(row + step, indices[at]);
    };
    hits += (near(1) ? near(-1) || near(2) : near(-1) && near(-2)) ? 1 : 0;
  }
  return samples == 0 ? 0 : real(hits) / real(samples);
}

}  // namespace

std::string_view name(Op op) { return kOpNames.at(static_cast<std::size_t>(op)); }
Op parse_op(std::string_view text) { return parse_name<Op>(text, kOpNames, "op"); }

std::string_view name(Effort effort) { return kEffortNames.at(static_cast<std::size_t>(effort)); }
Effort parse_effort(std::string_view text) {
  return parse_name<Effort>(text, kEffortNames, "effort");
}

void check_size(Index size) {
  if (size < 0 || size > kMaxSide) {
    fail<ShapeError>("size is ", size, "; it must be from 0 to ", kMaxSide);
  }
}

Problem resolved(Problem problem) {
  check_size(problem.size);
  if (problem.op == Op::sampled && problem.transpose) {
    fail<ArgumentError>("transpose does not apply to the sampled product; pass transposed views");
  }
  if (problem.op != Op::sampled && problem.keep != Keep::all) {
    fail<ArgumentError>("keep applies only to the sampled product, not to ", name(problem.op));
  }
  const DType sum = sum_type(problem.dtype);
  const DType partial = problem.partial_dtype.value_or(sum);
  if (partial != sum && partial != problem.dtype) {
    fail<DTypeError>("partial_dtype is ", partial, "; for ", problem.dtype, " it must be ", sum,
                     sum == problem.dtype ? "" : concat(" or ", problem.dtype));
  }
  problem.partial_dtype = partial;
  problem.out_dtype = problem.out_dtype.value_or(problem.dtype);
  return problem;
}

Frame frame_of(const Problem& problem) {
  const Pattern& pattern = problem.pattern;
  const bool dense_transposed = problem.op == Op::dense_sparse;
  const bool by_columns = dense_transposed != problem.transpose;
  const auto turned = [&](Shape shape) { return by_columns ? shape.transposed() : shape; };
  return {.by_columns = by_columns,
          .dense_transposed = dense_transposed,
          .shape = turned(pattern.shape()),
          .block = turned(pattern.block()),
          .grid = turned(pattern.grid()),
          .groups = pattern.num_masks(),
          .num_blocks = pattern.num_blocks(),
          .dtype = problem.dtype,
          .locality = locality_of(pattern),
          .stacking = stacking_of(pattern, by_columns)};
}

BlockLines lines_of(const Problem& problem) {
  const Pattern& pattern = problem.pattern;
  const bool by_columns = frame_of(problem).by_columns;
  const Shape grid = pattern.grid();
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  BlockLines lines{std::vector<std::int32_t>(indices.size()),
                   std::vector<std::int32_t>(indices.size())};
  for (Index group = 0, line = 0; group < pattern.num_masks(); ++group) {
    for (std::int32_t row = 0; row < grid.rows; ++row, ++line) {
      for (Index block = indptr[line]; block < indptr[line + 1]; ++block) {
        lines.output[block] =
            static_cast<std::int32_t>(by_columns ? group * grid.cols + indices[block] : line);
        lines.input[block] = by_columns ? row : indices[block];
      }
    }
  }
  return lines;
}

}  // namespace tilemul
