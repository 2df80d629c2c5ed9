#include "schedule/canonical.hpp"

#include <algorithm>

#include "matrix/grid.hpp"
#include "matrix/support.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

constexpr Index kSamples = 64;

double locality_of(const Pattern& pattern) {
  const Index recent = recent_blocks(pattern.block().cols);
  const auto indices = pattern.indices();
  const Index samples = std::min(kSamples, pattern.num_blocks());
  Index hits = 0;
  for (Index sample = 0; sample < samples; ++sample) {
    const Index at = (2 * sample + 1) * pattern.num_blocks() / (2 * samples);
    const auto before = indices.first(at).last(std::min(at, recent));
    hits += std::ranges::find(before, indices[at]) != before.end() ? 1 : 0;
  }
  return samples == 0 ? 0 : real(hits) / real(samples);
}

double supernode_share_of(const Pattern& pattern, bool by_columns) {
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  const auto has = [&](Index row, Index col) {
    return row >= 0 && row + 1 < std::ssize(indptr) &&
           std::ranges::binary_search(columns_of(pattern, row), col);
  };
  const Index samples = pattern.block().area() == 1 ? std::min(kSamples, pattern.num_blocks()) : 0;
  Index hits = 0;
  for (Index sample = 0; sample < samples; ++sample) {
    const Index at = (2 * sample + 1) * pattern.num_blocks() / (2 * samples);
    const Index row = std::ranges::upper_bound(indptr, at) - indptr.begin() - 1;
    const auto near = [&](Index step) {
      return by_columns ? has(row, indices[at] + step) : has(row + step, indices[at]);
    };
    hits += (near(1) ? near(-1) || near(2) : near(-1) && near(-2)) ? 1 : 0;
  }
  return samples == 0 ? 0 : real(hits) / real(samples);
}

}  // namespace

CanonicalProblem canonical_form(const Problem& problem) {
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
          .supernode_share = supernode_share_of(pattern, by_columns)};
}

BlockCoordinates coordinates_of(const Problem& problem) {
  const Pattern& pattern = problem.pattern;
  const bool by_columns = canonical_form(problem).by_columns;
  const Shape grid = pattern.grid();
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  BlockCoordinates blocks{std::vector<std::int32_t>(indices.size()),
                          std::vector<std::int32_t>(indices.size())};
  // A tiny file can describe an empty matrix with billions of groups, so do not loop over them.
  if (indices.empty()) return blocks;
  for (Index group = 0, stored_row = 0; group < pattern.num_masks(); ++group) {
    for (std::int32_t row = 0; row < grid.rows; ++row, ++stored_row) {
      note_progress(indptr[stored_row + 1] - indptr[stored_row]);
      for (Index block = indptr[stored_row]; block < indptr[stored_row + 1]; ++block) {
        blocks.output[block] =
            static_cast<std::int32_t>(by_columns ? group * grid.cols + indices[block] : stored_row);
        blocks.input[block] = by_columns ? row : indices[block];
      }
    }
  }
  return blocks;
}

}  // namespace tilemul
