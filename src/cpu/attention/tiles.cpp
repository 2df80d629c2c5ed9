#include "cpu/attention/tiles.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "matrix/pattern_builder.hpp"

namespace tilemul::cpu {
namespace {

// Heads share a tile if one head's queries would not fill it, as in decoding. Each key is then read
// once for all of them.
Index heads_per_tile(const HostCall& call) {
  if (!call.grouping.follows_keys()) return 1;
  const Index queries = std::min(call.queries, call.rows ? call.rows->block.rows : kMaxSide);
  const Index sharing = call.heads / call.key_heads;
  Index heads = std::clamp<Index>(kMostTileRows / queries, 1, sharing);
  while (sharing % heads != 0) --heads;
  return heads;
}

// How many queries from this one on may share a tile.
Index queries_from(const HostCall& call, Index sequence, Index query) {
  const Index position = call.sequences[sequence].offset + query;
  if (position < 0) return -position;
  // Past the last boundary, queries see nothing.
  const Index packed = call.boundaries.around(sequence, position).end - position;
  const Index most = packed > 0 ? packed : kMostTileRows;
  if (!call.rows) return most;
  const Index height = call.rows->block.rows;
  return std::min(most, height - call.row_of(sequence, query) % height);
}

// The first to the last column in which any of `rows` has an element.
Range used_columns(BlockMask mask, Range rows, Index width) {
  if (mask.is_whole()) return {0, width};
  Range used{width, 0};
  for (Index first = 0; first < width; first += kWordBits) {
    Word any = 0;
    for (Index row = rows.begin; row < rows.end; ++row)
      any |= mask.run(row * width + first, std::min(kWordBits, width - first));
    if (any != 0) {
      used = {std::min(used.begin, first + std::countr_zero(any)),
              first + kWordBits - std::countl_zero(any)};
    }
  }
  return used;
}

}  // namespace

QueryTile with_keys(const HostCall& call, QueryTile tile, Range limits) {
  const Index position = call.sequences[tile.sequence].offset + tile.queries.begin;
  const Range packed = call.boundaries.around(tile.sequence, position);
  const Range seen{
      std::max({limits.begin, packed.begin, position - call.window.before}),
      std::min({limits.end, packed.end, position + tile.queries.size() + call.window.after})};
  tile.keys = tile.blocks = {};
  if (position < 0 || seen.size() <= 0) return tile;
  if (!call.rows) {
    tile.keys = seen;
    return tile;
  }
  const KeyBlocks& all = *call.rows;
  const auto [height, width] = all.block;
  const Index row = call.row_of(tile.sequence, tile.queries.begin);
  const Index block_row =
      call.grouping.of(tile.sequence, tile.heads.begin) * all.per_group + row / height;
  const auto columns = all.columns;
  const auto first_from = [&](Index column) {
    return std::lower_bound(columns.begin() + all.starts[block_row],
                            columns.begin() + all.starts[block_row + 1], column) -
           columns.begin();
  };
  tile.blocks = {first_from(seen.begin / width), first_from(ceil_div(seen.end, width))};
  const Range rows{row % height, row % height + tile.queries.size()};
  const auto keys_in = [&](Index block) {
    const Range used = used_columns(all.masks[block], rows, width);
    return Range{std::max(seen.begin, columns[block] * width + used.begin),
                 std::min(seen.end, columns[block] * width + used.end)};
  };
  for (; tile.blocks.size() > 0; ++tile.blocks.begin) {
    if (const Range first = keys_in(tile.blocks.begin); first.size() > 0) {
      tile.keys = first;
      break;
    }
  }
  for (; tile.blocks.size() > 1; --tile.blocks.end) {
    if (const Range last = keys_in(tile.blocks.end - 1); last.size() > 0) {
      tile.keys.end = last.end;
      break;
    }
  }
  return tile;
}

std::vector<QueryTile> cut_queries(const HostCall& call) {
  std::vector<QueryTile> tiles;
  if (call.heads == 0 || call.queries == 0) return tiles;
  const Index together = heads_per_tile(call);
  for (Index number = 0; number < std::ssize(call.sequences); ++number) {
    const Sequence& sequence = call.sequences[number];
    for (Index head = 0; head < call.heads; head += together) {
      for (Index query = 0; query < call.queries; query = tiles.back().queries.end) {
        const Index count = std::min(
            {queries_from(call, number, query), kMostTileRows / together, call.queries - query});
        tiles.push_back(with_keys(call, {number, {head, head + together}, {query, query + count}},
                                  sequence.keys));
      }
    }
  }
  return tiles;
}

Index count_keys(const HostCall& call, const QueryTile& tile) {
  if (!call.rows) return tile.keys.size();
  return std::min(tile.keys.size(), tile.blocks.size() * call.rows->block.cols);
}

QueryTile part_of_keys(const HostCall& call, const QueryTile& tile, Index part, Index parts) {
  const auto boundary = [&](Index number) {
    if (number == parts) return tile.keys.end;
    if (!call.rows) return tile.keys.begin + tile.keys.size() * number / parts;
    const Index block = tile.blocks.begin + tile.blocks.size() * number / parts;
    return std::max(tile.keys.begin, call.rows->columns[block] * call.rows->block.cols);
  };
  return with_keys(call, tile, {boundary(part), boundary(part + 1)});
}

Sight find_visible(const HostCall& call, const QueryTile& tile, const Chunk& chunk,
                   Visible& visible) {
  const Index position = call.sequences[tile.sequence].offset + tile.queries.begin;
  const Index count = tile.queries.size();
  bool is_cut = chunk.spans.front().keys.begin < position + count - 1 - call.window.before ||
                chunk.spans.back().keys.end - 1 > position + call.window.after;
  if (is_cut) {
    visible.fill(0);
    for (const KeySpan& span : chunk.spans) {
      for (Index query = 0; query < count; ++query) {
        const Range seen{position + query - call.window.before,
                         position + query + call.window.after + 1};
        visible[query] |= bits_in(seen, span.keys.begin, span.keys.size()) << span.column;
      }
    }
  }
  if (const Masks masks = call.rows ? call.rows->masks : Masks{}; !masks.empty()) {
    const Shape block = call.rows->block;
    for_each_block(chunk, block, position, [&](Index number, Shape corner, Range columns) {
      const BlockMask mask = masks[number];
      if (mask.is_whole()) return;
      if (!std::exchange(is_cut, true)) visible.fill(low_bits(chunk.size));
      for (Index query = 0; query < count; ++query) {
        const Word present =
            mask.run((corner.rows + query) * block.cols + corner.cols, columns.size());
        visible[query] &= ~((present ^ low_bits(columns.size())) << columns.begin);
      }
    });
  }
  if (!is_cut) return Sight::all;
  for (Index row = count; row < tile.rows(); ++row) visible[row] = visible[row - count];
  const bool sees_any =
      std::any_of(visible.begin(), visible.begin() + count, [](Word keys) { return keys != 0; });
  return sees_any ? Sight::some : Sight::none;
}

double cycles_of(const HostCall& call, std::span<const QueryTile> tiles, int products,
                 const Target& target) {
  // A tile of few rows still pays for loading its keys, and each query costs as much as a few keys.
  constexpr Index kLeastRows = 8;
  constexpr Index kKeysPerQuery = 8;
  double pairs = 0;
  for (const QueryTile& tile : tiles) {
    pairs += real(std::max(tile.rows(), kLeastRows) * (count_keys(call, tile) + kKeysPerQuery));
  }
  const double depth = real(call.depth + call.value_depth + 1) / 2;
  return pairs * depth * products / (target.vector_bytes / 2.0);
}

}  // namespace tilemul::cpu
