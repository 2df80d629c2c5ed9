#pragma once

// How attention is cut: queries into tiles, and the keys that a tile sees into chunks.

#include <array>
#include <span>

#include "cpu/attention/attend.hpp"
#include "cpu/runtime/team.hpp"
#include "support/numbers.hpp"

namespace tilemul::cpu {

/// With a depth of 64, each of the five matrices that a step works on takes about 16 KB.
inline constexpr Index kMostTileRows = 64;
inline constexpr Index kMostChunkKeys = 64;

/// Queries of one block row, in heads that share their keys and their pattern. Its rows are those
/// queries, head after head.
struct QueryTile {
  Index sequence;
  Range heads;
  Range queries;
  /// From the first to the last key that any of its queries sees, and the stored blocks between.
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

/// All queries, by sequence and then by head.
std::vector<QueryTile> cut_queries(const AttentionCall& call);

/// The tile with the keys and blocks that its queries see within `limits`.
QueryTile with_keys(const AttentionCall& call, QueryTile tile, Range limits);

/// About how many keys a tile visits.
Index count_keys(const AttentionCall& call, const QueryTile& tile);

/// One of `parts` tiles that share the keys evenly.
QueryTile part_of_keys(const AttentionCall& call, const QueryTile& tile, Index part, Index parts);

/// An estimate for one thread and some tiles, each of which makes this many products.
double cycles_of(const AttentionCall& call, std::span<const QueryTile> tiles, int products,
                 const Target& target);

/// Consecutive keys, which start in a stored block and at a column of their chunk.
struct KeySpan {
  Range keys;
  Index block;
  Index column;
};

/// Keys that are scored together, from wherever their blocks lie.
struct Chunk {
  std::span<const KeySpan> spans;
  Index size;
};

template <class Body>
void for_each_chunk(const AttentionCall& call, const QueryTile& tile, const Body& body) {
  std::array<KeySpan, kMostChunkKeys> spans;
  std::size_t count = 0;
  Index size = 0;
  const auto flush = [&] {
    stop_if_interrupted();
    if (size > 0) body(Chunk{std::span(spans).first(count), size});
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
  if (call.pattern) {
    const Index width = call.pattern->block().cols;
    const auto columns = call.pattern->indices();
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

}  // namespace tilemul::cpu
