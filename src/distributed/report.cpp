#include "distributed/report.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "distributed/directory.hpp"
#include "support/buckets.hpp"
#include "support/numbers.hpp"

namespace tilemul::distributed {

DistributedReport report_on(std::span<const Load> loads, Shape block, Index size, DType dtype,
                            bool transposed) {
  // The transposed product sends sums back along the same lists.
  const Index element_bytes = size_of(transposed ? sum_type(dtype) : dtype);
  const auto bytes = [&](Index rows) { return Dims{rows, size, element_bytes}.product(); };
  DistributedReport report{.size = size};
  Index lent = 0;
  double work = 0;
  double most_work = 0;
  for (const Load& load : loads) {
    const Shape shape = transposed ? load.shape.transposed() : load.shape;
    report.per_rank.push_back({.rows = shape.rows,
                               .columns = shape.cols,
                               .blocks = load.blocks,
                               .work = Dims{load.blocks, block.area(), size}.product(),
                               .neighbours = load.neighbours,
                               .bytes_sent = bytes(transposed ? load.borrowed : load.lent),
                               .bytes_received = bytes(transposed ? load.lent : load.borrowed)});
    lent += load.lent;
    work += real(report.per_rank.back().work);
    most_work = std::max(most_work, real(report.per_rank.back().work));
  }
  report.exchange_bytes = bytes(lent);
  if (work > 0) report.imbalance = most_work * real(std::ssize(loads)) / work;
  return report;
}

std::vector<Load> predict_loads(const Pattern& pattern, std::span<const int> rank_of_row,
                                int ranks) {
  const Shape shape = pattern.shape();
  const Shape block = pattern.block();
  std::vector<Load> loads(ranks);
  std::vector<int> rank_of_block;
  for (Index row = 0; row < pattern.grid().rows; ++row) {
    Load& load = loads[rank_of_row[row]];
    load.shape.rows += std::min(block.rows, shape.rows - row * block.rows);
    load.blocks += pattern.indptr()[row + 1] - pattern.indptr()[row];
    rank_of_block.resize(pattern.indptr()[row + 1], rank_of_row[row]);
  }
  const Index count = pattern.grid().cols;
  const Buckets by_column = sort_into_buckets(
      pattern.num_blocks(), count, [&](Index number) { return pattern.indices()[number]; });
  std::set<std::pair<int, int>> pairs;
  std::vector<int> users;
  for (Index column = 0; column < count; ++column) {
    users.clear();
    for (const Index number : by_column[column]) users.push_back(rank_of_block[number]);
    std::ranges::sort(users);
    users.erase(std::unique(users.begin(), users.end()), users.end());
    const int holder = shape.rows == shape.cols ? rank_of_row[column * block.cols / block.rows]
                                                : holder_among(users, column, count, ranks);
    const Index width = std::min(block.cols, shape.cols - column * block.cols);
    loads[holder].shape.cols += width;
    for (const int user : users) {
      if (user == holder) continue;
      loads[holder].lent += width;
      loads[user].borrowed += width;
      pairs.insert(std::minmax(holder, user));
    }
  }
  for (const auto& [a, b] : pairs) {
    ++loads[a].neighbours;
    ++loads[b].neighbours;
  }
  return loads;
}

}  // namespace tilemul::distributed
