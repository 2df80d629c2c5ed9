#include "distributed/part.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "distributed/directory.hpp"
#include "matrix/pattern_builder.hpp"
#include "support/buckets.hpp"

namespace tilemul::distributed {
namespace {

// The block columns that the pattern uses and that are not in `held`.
std::vector<std::int32_t> columns_beyond(const Pattern& pattern, const Selection& held) {
  std::vector<std::int32_t> columns;
  for (const std::int32_t column : pattern.indices()) {
    if (held.find(column) < 0) columns.push_back(column);
  }
  std::ranges::sort(columns);
  columns.erase(std::unique(columns.begin(), columns.end()), columns.end());
  return columns;
}

Range elements_of(Index number, Index block, Index side) {
  return {number * block, std::min(side, (number + 1) * block)};
}

// Ghosts are grouped by the rank that holds them, so messages arrive where the kernels read them.
struct Ghosts {
  Ghosts(Collective& collective, const Share& share, const Selection& held)
      : ascending(columns_beyond(share.pattern, held)), slots(ascending.size()) {
    const int ranks = collective.ranks();
    const Index width = share.pattern.block().cols;
    const std::vector<int> holders =
        find_holders(collective, share.pattern.grid().cols, held, ascending, "block column");
    // Only a pattern's last column may be ragged, so the holder of the last ghost comes last.
    const int first = holders.empty() ? 0 : holders.back() + 1;
    const Buckets turns = sort_into_buckets(std::ssize(holders), ranks, [&](Index ghost) {
      return (holders[ghost] + ranks - first) % ranks;
    });
    Mail requests(ranks);
    for (const Index ghost : turns.items) {
      slots[ghost] = static_cast<std::int32_t>(in_order.size());
      in_order.add(ascending[ghost]);
      requests[holders[ghost]].push_back(ascending[ghost]);
      const Index row = borrowed.items.size();
      borrowed.add(holders[ghost],
                   {row, row + elements_of(ascending[ghost], width, share.shape.cols).size()});
    }
    requests = collective.deliver(std::move(requests));
    const Index held_rows = held.in_elements(width, share.shape.cols).size();
    for (int rank = 0; rank < ranks; ++rank) {
      for (const std::int32_t column : requests[rank]) {
        lent.add(rank, elements_of(held.find(column), width, held_rows));
      }
    }
  }

  [[nodiscard]] std::int32_t slot_of(std::int32_t column) const {
    return slots[std::ranges::lower_bound(ascending, column) - ascending.begin()];
  }

  std::vector<std::int32_t> ascending;
  std::vector<std::int32_t> slots;
  Selection in_order;
  Traffic borrowed;
  Traffic lent;
};

struct Split {
  Pattern own;
  Pattern halo;
  Selection boundary;
  /// Where each block of the share goes.
  std::vector<Index> places;
};

void move_masks(const Pattern& from, Split& parts) {
  std::vector<Index> sources(parts.places.size());
  for (Index number = 0; number < from.num_blocks(); ++number)
    sources[parts.places[number]] = number;
  const Masks masks = Masks::of(from);
  Index next = 0;
  for (Pattern* part : {&parts.own, &parts.halo}) {
    *part = rebuilt(*part, [&](PatternBuilder& builder, Index column, const BlockPlace& /*place*/) {
      builder.add(column, masks[sources[next++]]);
    });
  }
}

Split split(const Share& share, const Selection& held, const Ghosts& ghosts) {
  const Pattern& pattern = share.pattern;
  const Shape block = pattern.block();
  std::vector<Index> own_indptr{0};
  std::vector<Index> halo_indptr{0};
  std::vector<std::int32_t> own;
  std::vector<std::int32_t> halo;
  own.reserve(pattern.num_blocks());
  Selection boundary;
  std::vector<Index> places(pattern.num_blocks());
  std::vector<Index> halo_blocks;
  std::vector<std::pair<std::int32_t, Index>> remote;
  for (Index row = 0; row < pattern.grid().rows; ++row) {
    for (Index number = pattern.indptr()[row]; number < pattern.indptr()[row + 1]; ++number) {
      const std::int32_t column = pattern.indices()[number];
      if (const Index local = held.find(column); local >= 0) {
        places[number] = std::ssize(own);
        own.push_back(static_cast<std::int32_t>(local));
      } else {
        remote.emplace_back(ghosts.slot_of(column), number);
      }
    }
    own_indptr.push_back(std::ssize(own));
    if (remote.empty()) continue;
    std::ranges::sort(remote);
    for (const auto& [slot, number] : remote) {
      halo.push_back(slot);
      halo_blocks.push_back(number);
    }
    remote.clear();
    halo_indptr.push_back(std::ssize(halo));
    boundary.add(elements_of(row, block.rows, pattern.shape().rows));
  }
  for (Index i = 0; i < std::ssize(halo_blocks); ++i) places[halo_blocks[i]] = std::ssize(own) + i;
  const Shape own_shape{pattern.shape().rows,
                        held.in_elements(block.cols, share.shape.cols).size()};
  const Shape halo_shape{boundary.size(), ghosts.borrowed.items.size()};
  Split parts{Pattern::from_bsr(std::move(own_indptr), std::move(own), block, own_shape),
              Pattern::from_bsr(std::move(halo_indptr), std::move(halo), block, halo_shape),
              std::move(boundary), std::move(places)};
  if (!pattern.masks().empty()) move_masks(pattern, parts);
  return parts;
}

void renumber(Selection& selection, std::span<const Index> places) {
  Selection moved;
  selection.for_each([&](Index number) { moved.add(places[number]); });
  selection = std::move(moved);
}

std::vector<Load> gather_loads(Collective& collective, const Split& parts, const Ghosts& ghosts) {
  std::set<int> neighbours;
  for (const Traffic* traffic : {&ghosts.lent, &ghosts.borrowed}) {
    for (const Traffic::Leg& leg : traffic->legs) neighbours.insert(leg.rank);
  }
  const std::vector<Index> own{parts.own.shape().rows,   parts.own.shape().cols,
                               std::ssize(parts.places), std::ssize(neighbours),
                               ghosts.lent.items.size(), ghosts.borrowed.items.size()};
  const std::vector<Index> all = collective.gather_all(own);
  std::vector<Load> loads;
  for (auto at = all.begin(); at != all.end(); at += std::ssize(own)) {
    loads.push_back({{at[0], at[1]}, at[2], at[3], at[4], at[5]});
  }
  return loads;
}

}  // namespace

Part make_part(Collective& collective, const Share& share, Route values,
               std::optional<Selection> columns) {
  if (!columns) {
    columns = share.is_square() ? share.matching_columns()
                                : claim_columns(collective, share.pattern.grid().cols,
                                                columns_beyond(share.pattern, {}));
  }
  Ghosts ghosts(collective, share, *columns);
  Split parts = split(share, *columns, ghosts);
  renumber(values.target.kept, parts.places);
  renumber(values.target.traffic.items, parts.places);
  std::vector<Load> loads = gather_loads(collective, parts, ghosts);
  return {.shape = share.shape,
          .rows = share.rows,
          .columns = *std::move(columns),
          .own = parts.own,
          .halo = parts.halo,
          .boundary = std::move(parts.boundary),
          .ghosts = std::move(ghosts.in_order),
          .lent = std::move(ghosts.lent),
          .borrowed = std::move(ghosts.borrowed),
          .values = std::move(values),
          .loads = std::move(loads)};
}

std::vector<std::array<Index, 2>> Part::coordinates() const {
  const Shape block = own.block();
  const std::vector<Index> row_numbers = rows.list();
  std::vector<std::array<Index, 2>> found;
  found.reserve(num_blocks());
  const auto add = [&](const Pattern& pattern, const Selection& local_rows, const Selection& all) {
    const std::vector<Index> elements = local_rows.list();
    const std::vector<Index> column_numbers = all.list();
    for_each_block(pattern, [&](const BlockPlace& place) {
      found.push_back(
          {row_numbers[elements[place.row] / block.rows], column_numbers[place.col / block.cols]});
    });
  };
  add(own, Selection({0, own.shape().rows}), columns);
  add(halo, boundary, ghosts);
  return found;
}

}  // namespace tilemul::distributed
