#include "distributed/directory.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "support/messages.hpp"
#include "support/numbers.hpp"

namespace tilemul::distributed {
namespace {

struct Holding {
  Range run;
  int rank;
};

int keeper_of(Index number, Index count, int ranks) {
  return static_cast<int>(number * ranks / count);
}

Range kept_by(int rank, Index count, int ranks) {
  return {ceil_div(count * rank, ranks), ceil_div(count * (rank + 1), ranks)};
}

Mail send_to_keepers(Collective& collective, Index count, std::span<const std::int32_t> numbers) {
  Mail mail(collective.ranks());
  for (const std::int32_t number : numbers) {
    mail[keeper_of(number, count, collective.ranks())].push_back(number);
  }
  return collective.deliver(std::move(mail));
}

// A run is sent as its two ends.
void append_run(std::vector<std::int32_t>& list, Range run) {
  if (list.empty() || list.back() != run.begin) list.resize(list.size() + 2, run.begin);
  list.back() = static_cast<std::int32_t>(run.end);
}

std::vector<Holding> sorted_holdings(const Mail& mail) {
  std::vector<Holding> holdings;
  for (int rank = 0; rank < std::ssize(mail); ++rank) {
    for (std::size_t at = 0; at < mail[rank].size(); at += 2) {
      holdings.push_back({{mail[rank][at], mail[rank][at + 1]}, rank});
    }
  }
  std::ranges::sort(holdings, [](const Holding& a, const Holding& b) {
    return std::tie(a.run.begin, a.rank) < std::tie(b.run.begin, b.rank);
  });
  return holdings;
}

std::vector<Holding> register_holdings(Collective& collective, Index count, const Selection& held) {
  const int ranks = collective.ranks();
  Mail mail(ranks);
  for (Range run : held.runs()) {
    while (run.size() > 0) {
      const int keeper = keeper_of(run.begin, count, ranks);
      const Index end = std::min(run.end, kept_by(keeper, count, ranks).end);
      append_run(mail[keeper], {std::exchange(run.begin, end), end});
    }
  }
  return sorted_holdings(collective.deliver(std::move(mail)));
}

// Repeats are reported before gaps. A repeat usually leaves a gap too, perhaps at another keeper,
// but says more about the cause.
void check_cover(Collective& collective, std::span<const Holding> holdings, Range kept,
                 std::string_view what) {
  for (std::size_t i = 1; i < holdings.size(); ++i) {
    if (holdings[i].run.begin < holdings[i - 1].run.end) {
      fail<PatternError>("rank ", holdings[i - 1].rank, " and rank ", holdings[i].rank,
                         " both list ", what, " ", holdings[i].run.begin);
    }
  }
  collective.agree();
  Index next = kept.begin;
  for (const Holding& holding : holdings) {
    if (holding.run.begin == next) next = holding.run.end;
  }
  if (next < kept.end) {
    fail<PatternError>("ranks 0 to ", collective.ranks() - 1, " all leave out ", what, " ", next);
  }
}

}  // namespace

std::vector<int> find_holders(Collective& collective, Index count, const Selection& held,
                              std::span<const std::int32_t> wanted, std::string_view what) {
  const std::vector<Holding> holdings = register_holdings(collective, count, held);
  check_cover(collective, holdings, kept_by(collective.rank(), count, collective.ranks()), what);
  Mail questions = send_to_keepers(collective, count, wanted);
  for (std::vector<std::int32_t>& list : questions) {
    for (std::int32_t& number : list) {
      number = std::ranges::partition_point(holdings, [&](const Holding& holding) {
                 return holding.run.end <= number;
               })->rank;
    }
  }
  // Keepers ascend with the numbers, so the answers come in order.
  std::vector<int> holders;
  for (const auto& answers : collective.deliver(std::move(questions))) {
    holders.insert(holders.end(), answers.begin(), answers.end());
  }
  return holders;
}

int holder_among(std::span<const int> users, Index column, Index count, int ranks) {
  if (users.empty()) return keeper_of(column, count, ranks);
  return users[keeper_of(column, count, static_cast<int>(users.size()))];
}

Selection claim_columns(Collective& collective, Index count, std::span<const std::int32_t> used) {
  const int ranks = collective.ranks();
  const Mail claims = send_to_keepers(collective, count, used);
  std::vector<std::pair<std::int32_t, int>> uses;
  for (int rank = 0; rank < ranks; ++rank) {
    for (const std::int32_t column : claims[rank]) uses.emplace_back(column, rank);
  }
  std::ranges::sort(uses);

  Mail grants(ranks);
  Range rest = kept_by(collective.rank(), count, ranks);
  const auto keep_unused = [&](Index end) {
    if (rest.begin < end) append_run(grants[collective.rank()], {rest.begin, end});
  };
  std::vector<int> users;
  for (auto use = uses.begin(); use != uses.end();) {
    const Index column = use->first;
    for (users.clear(); use != uses.end() && use->first == column; ++use) {
      users.push_back(use->second);
    }
    keep_unused(column);
    rest.begin = column + 1;
    append_run(grants[holder_among(users, column, count, ranks)], {column, column + 1});
  }
  keep_unused(rest.end);

  Selection columns;
  for (const Holding& grant : sorted_holdings(collective.deliver(std::move(grants)))) {
    columns.add(grant.run);
  }
  return columns;
}

}  // namespace tilemul::distributed
