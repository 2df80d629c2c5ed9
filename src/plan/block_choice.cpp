#include "tilemul/block_choice.hpp"

#include <algorithm>
#include <cmath>

#include "matrix/covering.hpp"
#include "matrix/grid.hpp"
#include "matrix/support.hpp"
#include "plan/tiling.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

// Each side comes after its divisors, so that it can be counted from the coarsest of them.
constexpr std::array<Index, 9> kSides{1, 2, 3, 4, 6, 8, 16, 32, 64};

// The pattern of `factor` times larger blocks that covers `fine`.
Pattern coarsened(const Pattern& fine, std::int32_t factor) {
  const auto fine_indptr = fine.indptr();
  const auto fine_indices = fine.indices();
  const Index fine_rows = fine.grid().rows;
  std::vector<Index> indptr{0};
  std::vector<std::int32_t> indices;
  for (Index first = 0; first < fine_rows; first += factor) {
    for (Index row = first; row < std::min(fine_rows, first + factor); ++row) {
      const Index merged = std::ssize(indices);
      note_progress(fine_indptr[row + 1] - fine_indptr[row]);
      for (Index at = fine_indptr[row]; at < fine_indptr[row + 1]; ++at) {
        const std::int32_t column = fine_indices[at] / factor;
        if (std::ssize(indices) == merged || indices.back() != column) indices.push_back(column);
      }
      if (std::ssize(indices) == merged || merged == indptr.back()) continue;
      const auto begin = indices.begin() + indptr.back();
      std::inplace_merge(begin, indices.begin() + merged, indices.end());
      indices.erase(std::unique(begin, indices.end()), indices.end());
    }
    indptr.push_back(std::ssize(indices));
  }
  const Index side = fine.block().rows * factor;
  return Pattern::from_bsr(std::move(indptr), std::move(indices), {side, side}, fine.shape());
}

double estimated_time(const Pattern& pattern, const Workload& workload) {
  const auto cycles = [&](Index size) {
    const Problem problem{.pattern = pattern, .size = size, .dtype = workload.dtype};
    const Tiling tiling = choose_tiling(frame_of(resolved(problem)), workload.target, size, 1);
    // Near ties go to the larger block, which is quicker to plan. Stacks must win clearly, since
    // values that are not bound are gathered for them on every call.
    const double halvings = std::log2(real(kSides.back()) / real(pattern.block().rows));
    return tiling.cycles * (1 + 0.015 * halvings) * (tiling.tallest_stack > 1 ? 1.1 : 1);
  };
  if (workload.size) return cycles(*workload.size);
  const double vector_weight = workload.dtype == DType::float64 ? 0.5 : 0.15;
  return std::pow(cycles(1), vector_weight) * std::pow(cycles(128), 1 - vector_weight);
}

}  // namespace

std::vector<BlockCandidate> block_candidates(const Entries& entries, const Workload& workload) {
  checked_grid(entries.shape, {kSides.back(), kSides.back()});
  std::vector<Pattern> patterns;
  std::vector<BlockCandidate> candidates;
  Index distinct_entries = std::ssize(entries.rows);
  for (const Index side : kSides) {
    if (ceil_div(std::max(entries.shape.rows, entries.shape.cols), side) > kMaxBlocksPerSide)
      continue;
    const auto finer =
        std::find_if(patterns.rbegin(), patterns.rend(),
                     [&](const Pattern& pattern) { return side % pattern.block().rows == 0; });
    patterns.push_back(
        finer == patterns.rend()
            ? covering_pattern(entries, {side, side})
            : coarsened(*finer, static_cast<std::int32_t>(side / finer->block().rows)));
    const Index blocks = patterns.back().num_blocks();
    if (side == 1) distinct_entries = blocks;
    const double fill = blocks == 0 ? 1
                                    : static_cast<double>(distinct_entries) /
                                          static_cast<double>(blocks * side * side);
    candidates.push_back({{side, side}, blocks, fill, estimated_time(patterns.back(), workload)});
  }
  return candidates;
}

Shape choose_block(const Entries& entries, const Workload& workload) {
  const std::vector<BlockCandidate> candidates = block_candidates(entries, workload);
  return std::min_element(candidates.begin(), candidates.end(),
                          [](const BlockCandidate& a, const BlockCandidate& b) {
                            return a.estimated_time < b.estimated_time;
                          })
      ->block;
}

}  // namespace tilemul
