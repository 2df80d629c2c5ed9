#include "matrix/row_parts.hpp"

#include <atomic>

#include "support/numbers.hpp"
#include "support/progress.hpp"
#include "support/threads.hpp"

namespace tilemul {
namespace {

// Enough parts that the other threads can take over from one that is held up.
constexpr Index kPartsPerThread = 4;
// The most work in a part, some milliseconds. The calling thread checks for an interrupt between
// parts.
constexpr Index kMostSteps = Index{1} << 23;

}  // namespace

RowParts::RowParts(Index rows, const std::function<Index(Index)>& steps_before) {
  const Index total = steps_before(rows) + rows;
  threads_ = static_cast<int>(std::min<Index>(threads_for(total), std::max<Index>(rows, 1)));
  const Index fewest = threads_ == 1 ? 1 : threads_ * kPartsPerThread;
  const Index parts = std::min(rows, std::max(fewest, ceil_div(total, kMostSteps)));
  for (Index part = 1; bounds_.back() < rows; ++part) {
    Range ends{bounds_.back() + 1, rows};
    while (ends.size() > 0) {
      const Index middle = ends.begin + ends.size() / 2;
      const bool is_short = part >= parts || steps_before(middle) + middle < total / parts * part;
      ends = is_short ? Range{middle + 1, ends.end} : Range{ends.begin, middle};
    }
    bounds_.push_back(ends.begin);
  }
}

RowParts RowParts::even(Index rows, Index steps_in_each) {
  return {rows, [=](Index row) { return row * (steps_in_each - 1); }};
}

RowParts RowParts::of(const Pattern& pattern) {
  const auto indptr = pattern.indptr();
  const Index area = pattern.block().area();
  return {std::ssize(indptr) - 1, [&](Index row) { return indptr[row] * area; }};
}

void RowParts::run(const Body& body) const {
  // Each thread begins with its own share, whose data its cache may hold from the last run.
  std::vector<std::atomic<bool>> is_taken(size());
  std::atomic<bool> has_failed{false};
  run_and_rethrow(threads_, [&](int thread) {
    try {
      for (Index turn = 0; turn < size() && !has_failed; ++turn) {
        const Index part = (size() * thread / threads_ + turn) % size();
        if (is_taken[part].exchange(true)) continue;
        if (thread == 0 && size() > threads_ * kPartsPerThread) check_for_interrupt();
        body((*this)[part], thread, part);
      }
    } catch (...) {
      has_failed = true;
      throw;
    }
  });
}

void split_columns(const Pattern& pattern, const std::function<void(Range)>& body) {
  // Every thread scans all rows, so it should get more blocks than there are rows.
  const Index blocks_in_a_row = pattern.num_blocks() / std::ssize(pattern.indptr());
  const Index threads =
      std::min<Index>(threads_for(pattern.num_blocks() * pattern.block().area()),
                      std::max<Index>(2 * blocks_in_a_row * pattern.block().area(), 1));
  run_and_rethrow(static_cast<int>(threads), [&](int thread) {
    body(even_part({0, pattern.grid().cols}, thread, threads));
  });
}

}  // namespace tilemul
