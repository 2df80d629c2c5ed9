#include "schedule/runs.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "schedule/boundary.hpp"
#include "support/numbers.hpp"
#include "support/pages.hpp"

namespace tilemul {

DistinctRuns::DistinctRuns(const Schedule& schedule) {
  std::map<std::pair<Index, Index>, Index> numbers;
  for (const Task& task : schedule.tasks) {
    const auto [found, is_new] =
        numbers.try_emplace({task.blocks.begin, task.blocks.end}, std::ssize(runs));
    if (is_new) runs.push_back(task.blocks);
    of_task.push_back(found->second);
  }
}

bool adds_to_output(const Schedule& schedule) {
  const auto adds = [](const auto& work) { return work.sink == Sink::add; };
  return std::ranges::any_of(schedule.tasks, adds) ||
         std::ranges::any_of(schedule.reductions, adds);
}

std::vector<Index> even_boundaries(Index size, Index pieces, Index grain) {
  std::vector<Index> boundaries(pieces + 1);
  for (Index piece = 0; piece <= pieces; ++piece) {
    boundaries[piece] = std::min(size, ceil_div(size, grain) * piece / pieces * grain);
  }
  return boundaries;
}

std::vector<Index> identity_order(Index count) {
  std::vector<Index> order;
  reserve_in_huge_pages(order, count);
  order.resize(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

bool follows_stored_rows(const Schedule& schedule, const Problem& problem) {
  if (problem.op == Op::sampled || problem.transpose != (problem.op == Op::dense_sparse))
    return false;
  Index differences = 0;
  for (Index at = 0; at < std::ssize(schedule.order); ++at) differences |= schedule.order[at] ^ at;
  return differences == 0;
}

Range Schedule::extent(Range pieces, Index size) const {
  const auto scaled = [&](Index number) {
    return scaled_boundary(number == 0 ? kFirstBoundary : boundaries[number], boundaries.back(),
                           size, grain);
  };
  return {scaled(pieces.begin), scaled(pieces.end)};
}

}  // namespace tilemul
