#pragma once

// How attention is cut: queries into tiles, and the keys that a tile sees into chunks.

#include <array>
#include <span>

#include "cpu/attention/attend.hpp"
#include "cpu/attention/key_blocks.hpp"
#include "cpu/runtime/team.hpp"
#include "support/numbers.hpp"

namespace tilemul::cpu {

/// With a depth of 64, each of the five matrices that a step works on takes about 16 KB.
inline constexpr Index kMostTileRows = 64;
inline constexpr Index kMostChunkKeys = 64;

/// Queries of one block row and one packed sequence, in heads that share their keys and their
/// pattern. The tile has a row for each query, head after head.
struct QueryTile {
  Index sequence;
  Range heads;
  Range queries;
  /// The first to the last key that any query sees, and the stored blocks in that range.
  Range keys{};
  Range blocks{};

  [[nodiscard]] Index rows() const { return heads.size() * queries.size(); }

  /// Calls body(head, its first row in the tile).
  template <class Body>
  void for_each_head(const Body& body) const {
    for (Index head = heads.begin; head < heads.end; ++head) {
      body(head, (head - heads.begin) * queries.size());
    }
  }
};

/// Cuts all queries into tiles, ordered by sequence and then by head.
std::vector<QueryTile> cut_queries(const HostCall& call);

/// The tile with the keys and blocks that its queries see within `limits`.
QueryTile with_keys(const HostCall& call, QueryTile tile, Range limits);

/// About how many keys a tile visits.
Index count_keys(const HostCall& call, const QueryTile& tile);

/// One of `parts` tiles that share the keys evenly.
QueryTile part_of_keys(const HostCall& call, const QueryTile& tile, Index part, Index parts);

/// Estimates one thread's cycles for `tiles`, each of which makes `products` matrix products.
double cycles_of(const HostCall& call, std::span<const QueryTile> tiles, int products,
                 const Target& target);

/// Consecutive keys. The first lies in the stored `block`, and at `column` of its chunk.
struct KeySpan {
  Range keys;
  Index block;
  Index column;

  [[nodiscard]] Range columns() const { return {column, column + keys.size()}; }
};

/// For each row of a tile, a bit for each key of a chunk, set if the row sees that key.
using Visible = std::array<Word, kMostTileRows>;
static_assert(kMostChunkKeys <= kWordBits);

/// Keys that are scored together. They need not be adjacent.
struct Chunk {
  std::span<const KeySpan> spans;
  Index size;
  /// Null if every query sees every key.
  const Visible* visible = nullptr;
};

enum class Sight : std::uint8_t { none, some, all };

/// Applies the window and the masks of partial blocks. Fills `visible` unless it returns `all`.
Sight find_visible(const HostCall& call, const QueryTile& tile, const Chunk& chunk,
                   Visible& visible);

/// Calls body(chunk) for the tile's chunks of keys, and skips those that are wholly hidden.
template <class Body>
void for_each_chunk(const HostCall& call, const QueryTile& tile, const Body& body) {
  std::array<KeySpan, kMostChunkKeys> spans;
  Visible visible;
  std::size_t count = 0;
  Index size = 0;
  const auto flush = [&] {
    stop_if_interrupted();
    Chunk chunk{std::span(spans).first(count), size};
    const Sight sight = size == 0 ? Sight::none : find_visible(call, tile, chunk, visible);
    if (sight == Sight::some) chunk.visible = &visible;
    if (sight != Sight::none) body(chunk);
    count = 0;
    size = 0;
  };
  const auto add = [&](Range keys, Index block) {
    while (keys.size() > 0) {
      const Index taken = std::min(keys.size(), kMostChunkKeys - size);
      if (count == 0 || spans[count - 1].keys.end != keys.begin)
        spans[count++] = {keys, block, size};
      keys.begin += taken;
      spans[count - 1].keys.end = keys.begin;
      size += taken;
      if (size == kMostChunkKeys) flush();
    }
  };
  if (call.rows) {
    const Index width = call.rows->block.cols;
    const auto columns = call.rows->columns;
    for (Index block = tile.blocks.begin; block < tile.blocks.end; ++block) {
      const Index first = columns[block] * width;
      add({std::max(first, tile.keys.begin), std::min(first + width, tile.keys.end)}, block);
    }
  } else {
    add(tile.keys, 0);
  }
  flush();
}

/// Calls body(block, where the tile starts in it, the chunk's columns that it holds).
template <class Body>
void for_each_block(const Chunk& chunk, Shape block, Index position, const Body& body) {
  for (const KeySpan& span : chunk.spans) {
    Index number = span.block;
    for (Index key = span.keys.begin; key < span.keys.end; ++number) {
      const Index end = std::min(span.keys.end, round_up(key + 1, block.cols));
      const Index shift = span.column - span.keys.begin;
      body(number, Shape{position % block.rows, key % block.cols}, Range{key + shift, end + shift});
      key = end;
    }
  }
}

/// Calls body(the first row of a head in the tile, its terms of the bias, the chunk's columns that
/// they are for).
template <class Byte, class Body>
void for_each_bias(const HostCall& call, const Bias<Byte>& bias, const QueryTile& tile,
                   const Chunk& chunk, const Body& body) {
  const Index position = call.sequences[tile.sequence].offset + tile.queries.begin;
  tile.for_each_head([&](Index head, Index row) {
    const BasicMatrixRef<Byte> first = bias.blocks.at(tile.sequence, head);
    if (bias.is_dense) {
      for (const KeySpan& span : chunk.spans) {
        body(row, first.at(tile.queries.begin, span.keys.begin), span.columns());
      }
      return;
    }
    for_each_block(chunk, call.pattern.value().block(), position,
                   [&](Index number, Shape corner, Range columns) {
                     body(row,
                          first.shifted(number * bias.block_stride).at(corner.rows, corner.cols),
                          columns);
                   });
  });
}

}  // namespace tilemul::cpu
