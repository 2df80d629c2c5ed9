#include "plan/block_choice.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>

#include "matrix/covering.hpp"
#include "matrix/entry_order.hpp"
#include "matrix/grid.hpp"
#include "matrix/support.hpp"
#include "plan/tiling.hpp"
#include "support/progress.hpp"
#include "support/threads.hpp"

namespace tilemul {
namespace {

constexpr std::array<Index, 9> kSides{1, 2, 3, 4, 6, 8, 16, 32, 64};

// The frame of the pattern in larger blocks that covers `fine`, counted without making it.
Frame coarser_frame(const Pattern& fine, Index side) {
  const Index factor = side / fine.block().rows;
  const Divider coarse_column(factor);
  const Shape grid = checked_grid(fine.shape(), {side, side});
  const auto indptr = fine.indptr();
  const auto indices = fine.indices();

  // The number of the last block in each column. With more columns than blocks it is a hash table,
  // in which the blocks of earlier rows give way.
  struct Seen {
    std::int32_t column = -1;
    Index block = -1;
  };
  const auto size = std::bit_ceil<std::uint64_t>(std::min(grid.cols, 2 * fine.num_blocks()));
  const int bits = std::countr_zero(size);
  std::vector<Seen> table(size);
  const Index recent = recent_blocks(side);
  Index blocks = 0;
  Index local = 0;
  for (Index row = 0, rows = std::ssize(indptr) - 1; row < rows; row += factor) {
    const Index first = blocks;
    std::span<const std::int32_t> above;
    for (Index line = row; line < std::min(row + factor, rows); ++line) {
      const auto own = indices.subspan(indptr[line], indptr[line + 1] - indptr[line]);
      // The rows of a mesh's node are alike.
      if (std::ranges::equal(own, std::exchange(above, own))) continue;
      for (const std::int32_t index : own) {
        const std::int32_t column = coarse_column(index);
        std::uint64_t slot = (column + (column >> bits) * std::uint64_t{0x9e3779b1}) & (size - 1);
        while (table[slot].block >= first && table[slot].column != column)
          slot = (slot + 1) & (size - 1);
        Seen& seen = table[slot];
        if (seen.block >= first) continue;
        local += blocks - seen.block <= recent && seen.column == column ? 1 : 0;
        seen = {column, blocks++};
      }
    }
  }
  return {.shape = fine.shape(),
          .block = {side, side},
          .grid = grid,
          .num_blocks = blocks,
          .locality = blocks == 0 ? 0 : real(local) / real(blocks)};
}

double estimated_time(Frame frame, const Workload& workload) {
  frame.dtype = workload.dtype;
  const auto cycles = [&](Index size) {
    const Tiling tiling = choose_tiling(frame, workload.target, size, 1);
    // Near ties go to the larger block, which is quicker to plan. Stacks must win clearly, since
    // values that are not bound are gathered for them on every call.
    const double halvings = std::log2(real(kSides.back()) / real(frame.block.rows));
    return tiling.cycles * (1 + 0.015 * halvings) * (tiling.tallest_stack > 1 ? 1.1 : 1);
  };
  if (workload.size) return cycles(*workload.size);
  const double vector_weight = workload.dtype == DType::float64 ? 0.5 : 0.15;
  return std::pow(cycles(1), vector_weight) * std::pow(cycles(128), 1 - vector_weight);
}

struct Survey {
  std::vector<BlockCandidate> candidates;
  // Of the sides that no other divides: 1 alone, unless the matrix is too long for that.
  std::vector<Pattern> finest;

  [[nodiscard]] const Pattern* finest_under(Index side) const {
    const auto found = std::find_if(finest.begin(), finest.end(), [&](const Pattern& pattern) {
      return side % pattern.block().rows == 0;
    });
    return found == finest.end() ? nullptr : &*found;
  }

  [[nodiscard]] Shape best() const {
    return std::min_element(candidates.begin(), candidates.end(),
                            [](const BlockCandidate& a, const BlockCandidate& b) {
                              return a.estimated_time < b.estimated_time;
                            })
        ->block;
  }
};

Survey survey_of(const Entries& ordered, const Workload& workload) {
  checked_grid(ordered.shape, {kSides.back(), kSides.back()});
  if (workload.size) check_size(*workload.size);
  Survey survey;
  for (const Index side : kSides) {
    if (ceil_div(std::max(ordered.shape.rows, ordered.shape.cols), side) > kMaxBlocksPerSide)
      continue;
    survey.candidates.push_back({{side, side}});
    if (survey.finest_under(side) == nullptr)
      survey.finest.push_back(covering_pattern(ordered, {side, side}));
  }
  const Pattern& first = survey.finest.front();
  const Index distinct = first.block().rows == 1 ? first.num_blocks() : std::ssize(ordered.rows);
  const Index count = std::ssize(survey.candidates);
  std::atomic<Index> next{0};
  run_and_rethrow(threads_for(first.num_blocks()), [&](int) {
    for (Index number = next++; number < count; number = next++) {
      BlockCandidate& candidate = survey.candidates[number];
      const Pattern& fine = *survey.finest_under(candidate.block.rows);
      const Frame frame = fine.block() == candidate.block
                              ? frame_of({.pattern = fine})
                              : coarser_frame(fine, candidate.block.rows);
      candidate.num_blocks = frame.num_blocks;
      if (distinct > 0)
        candidate.fill = real(distinct) / real(frame.num_blocks * frame.block.area());
      candidate.estimated_time = estimated_time(frame, workload);
    }
  });
  note_progress(distinct);
  return survey;
}

}  // namespace

Pattern chosen_pattern(const Entries& ordered, const Workload& workload) {
  const Survey survey = survey_of(ordered, workload);
  const Shape block = survey.best();
  const Pattern& fine = *survey.finest_under(block.rows);
  return fine.block() == block ? fine : covering_pattern(ordered, block);
}

std::vector<BlockCandidate> block_candidates(const Entries& entries, const Workload& workload) {
  Entries spare;
  return survey_of(in_row_order(entries, spare), workload).candidates;
}

Shape choose_block(const Entries& entries, const Workload& workload) {
  Entries spare;
  return survey_of(in_row_order(entries, spare), workload).best();
}

}  // namespace tilemul
