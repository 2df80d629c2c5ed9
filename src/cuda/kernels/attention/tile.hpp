#pragma once

// Which tokens a thread block owns, and which others they meet. The others in all blocks of a block
// row are joined into one *list*, so blocks of any width fill a chunk.

#include "cuda/kernels/attention/args.hpp"
#include "cuda/kernels/elements.hpp"

namespace tilemul::cuda {

constexpr Range overlap_of(Range a, Range b) {
  const Index begin = greater(a.begin, b.begin);
  return {begin, greater(begin, lesser(a.end, b.end))};
}

/// The ranges hold positions. A query's position is its index plus the sequence's offset.
struct alignas(128) TilePlace {
  Index sequence;
  Index head;
  Index block_row;
  Range positions;
  Index own_offset;
  Index others_offset;
  /// Where the others' first block starts.
  Index others_origin;
  /// These leave out queries at negative positions, and keys that must not be read.
  Range own_present;
  Range others_present;
  int slab;
  int part;
};

/// All threads have the same TilePlace, so it lies at the start of shared memory, not in registers.
class OwnTile {
 public:
  TILEMUL_DEVICE OwnTile(const AttentionArgs& attention, Place place, bool owns_keys)
      : args(attention), at(*reinterpret_cast<TilePlace*>(shared_memory())) {
    if (thread_index() == 0)
      *reinterpret_cast<TilePlace*>(shared_memory()) = locate(place, owns_keys);
    barrier();
  }

  [[nodiscard]] TILEMUL_DEVICE int rows() const { return args.tile_heads * tokens(); }
  [[nodiscard]] TILEMUL_DEVICE Index head_of(int row) const {
    return at.head + (args.tile_heads == 1 ? 0 : row / tokens());
  }
  [[nodiscard]] TILEMUL_DEVICE Index position_of(int row) const {
    return at.positions.begin + (args.tile_heads == 1 ? row : row % tokens());
  }
  [[nodiscard]] TILEMUL_DEVICE bool is_present(int row) const {
    return row < rows() && position_of(row) >= at.own_present.begin &&
           position_of(row) < at.own_present.end;
  }
  template <class Byte>
  [[nodiscard]] TILEMUL_DEVICE BasicMatrixRef<Byte> row_in(const Heads<Byte>& heads,
                                                           int row) const {
    return heads.at(at.sequence, head_of(row), position_of(row) - at.own_offset);
  }

  /// The span of others that the window and the sequence boundaries let any token of `own` see.
  [[nodiscard]] TILEMUL_DEVICE Range reach_of(Range own) const {
    own = overlap_of(own, at.own_present);
    if (own.size() == 0) return {};
    const Range reach{
        greater(own.begin - args.window.before,
                args.boundaries.around(at.sequence, own.begin).begin),
        lesser(own.end + args.window.after, args.boundaries.around(at.sequence, own.end - 1).end)};
    return overlap_of(reach, at.others_present);
  }

  /// The part of the list that the tile meets. Its indices run on through all block rows.
  [[nodiscard]] TILEMUL_DEVICE Range list(Index query_head) const {
    const Range reach = reach_of(at.positions);
    if (args.block_rows.starts == nullptr || reach.size() == 0) return reach;
    const std::int32_t* starts =
        args.block_rows.starts + first_row_of(at.sequence, query_head) + at.block_row;
    return {count_before(starts, reach.begin - at.others_origin),
            count_before(starts, reach.end - at.others_origin)};
  }

  const AttentionArgs& args;
  const TilePlace& at;

 private:
  [[nodiscard]] TILEMUL_DEVICE TilePlace locate(Place place, bool owns_keys) const {
    const Sequence& given = args.sequences[args.are_alike ? 0 : place.z];
    const Range queries{greater<Index>(given.offset, 0),
                        given.offset + (owns_keys ? args.others : args.own).count};
    const Index offset = owns_keys ? 0 : given.offset;
    const Index head = args.first_head + place.y * args.tile_heads;
    // Without the pattern's order, the last queries go first: if causal, they are the heaviest.
    const Index number = place.x / args.slabs / args.parts;
    const Index strip =
        owns_keys || args.has_all_rows ? number : args.num_block_rows * args.strips - 1 - number;
    const Index height = args.block_rows.block.rows;
    const Index origin = args.counts_queries ? offset : 0;
    const Index block_row =
        args.has_all_rows
            ? args.block_rows.heaviest_first[first_row_of(args.first_sequence + place.z,
                                                          owns_keys ? head * args.sharing : head) +
                                             strip / args.strips]
            : floor_div(offset - origin, height) + strip / args.strips;
    const Index first =
        greater(origin + block_row * height, offset) + strip % args.strips * args.tile_tokens;
    const Index end = lesser(origin + (block_row + 1) * height, offset + args.own.count);
    return {.sequence = args.first_sequence + place.z,
            .head = head,
            .block_row = block_row,
            .positions = overlap_of({first, first + args.tile_tokens}, {first, end}),
            .own_offset = offset,
            .others_offset = given.offset - offset,
            .others_origin = args.counts_queries ? given.offset - offset : 0,
            .own_present = owns_keys ? given.keys : queries,
            .others_present = owns_keys ? queries : given.keys,
            .slab = static_cast<int>(place.x % args.slabs),
            .part = static_cast<int>(place.x / args.slabs % args.parts)};
  }

  [[nodiscard]] TILEMUL_DEVICE int tokens() const { return static_cast<int>(at.positions.size()); }

  [[nodiscard]] TILEMUL_DEVICE Index first_row_of(Index sequence, Index query_head) const {
    return args.grouping.of(sequence, query_head) * args.block_rows.per_group;
  }

  [[nodiscard]] TILEMUL_DEVICE Index count_before(const std::int32_t* starts,
                                                  Index position) const {
    const Index width = args.block_rows.block.cols;
    const Index column = position / width;
    const Index low =
        starts[0] + first_from(args.block_rows.entries + starts[0], starts[1] - starts[0], column);
    const bool is_cut = low < starts[1] && args.block_rows.entries[low].column == column;
    return low * width + (is_cut ? position % width : 0);
  }
};

}  // namespace tilemul::cuda
