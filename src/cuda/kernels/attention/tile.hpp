#pragma once

// Which tokens a thread block owns, and which others they meet. The others in the blocks of a line
// form a *list*, so blocks of any width fill a chunk.

#include "cuda/attention_job.hpp"
#include "cuda/kernels/elements.hpp"

namespace tilemul::cuda {

constexpr Range overlap_of(Range a, Range b) {
  const Index begin = greater(a.begin, b.begin);
  return {begin, greater(begin, lesser(a.end, b.end))};
}

/// Ranges are of positions, which for queries include the sequence's offset.
struct alignas(128) TilePlace {
  Index sequence;
  Index head;
  Index line;
  Range positions;
  Index own_offset;
  Index others_offset;
  /// Without queries at negative positions, and keys that must not be read.
  Range own_present;
  Range others_present;
  int slab;
  int part;
};

/// Its place is the same for all threads, so it takes the start of shared memory and no registers.
class OwnTile {
 public:
  TILEMUL_DEVICE OwnTile(const AttentionJob& attention, Place place, bool owns_keys)
      : job(attention), at(*reinterpret_cast<TilePlace*>(shared_memory())) {
    if (thread_index() == 0)
      *reinterpret_cast<TilePlace*>(shared_memory()) = locate(place, owns_keys);
    barrier();
  }

  [[nodiscard]] TILEMUL_DEVICE int rows() const { return job.tile_heads * tokens(); }
  [[nodiscard]] TILEMUL_DEVICE Index head_of(int row) const {
    return at.head + (job.tile_heads == 1 ? 0 : row / tokens());
  }
  [[nodiscard]] TILEMUL_DEVICE Index position_of(int row) const {
    return at.positions.begin + (job.tile_heads == 1 ? row : row % tokens());
  }
  [[nodiscard]] TILEMUL_DEVICE bool is_present(int row) const {
    return row < rows() && position_of(row) >= at.own_present.begin &&
           position_of(row) < at.own_present.end;
  }
  template <class Byte>
  [[nodiscard]] TILEMUL_DEVICE BasicTile<Byte> row_in(const Heads<Byte>& heads, int row) const {
    return heads.at(at.sequence, head_of(row), position_of(row) - at.own_offset);
  }

  /// From the first to the last other that the window leaves to any of these.
  [[nodiscard]] TILEMUL_DEVICE Range reach_of(Range own) const {
    own = overlap_of(own, at.own_present);
    if (own.size() == 0) return {};
    return overlap_of({own.begin - job.window.before, own.end + job.window.after},
                      at.others_present);
  }

  /// The part of the list that the tile meets. Its numbers count on from line to line.
  [[nodiscard]] TILEMUL_DEVICE Range list(Index query_head) const {
    const Range reach = reach_of(at.positions);
    if (job.lines.starts == nullptr || reach.size() == 0) return reach;
    const std::int32_t* starts = job.lines.starts + first_line_of(query_head) + at.line;
    return {count_before(starts, reach.begin), count_before(starts, reach.end)};
  }

  const AttentionJob& job;
  const TilePlace& at;

 private:
  [[nodiscard]] TILEMUL_DEVICE TilePlace locate(Place place, bool owns_keys) const {
    const Sequence& given = job.sequences[job.are_alike ? 0 : place.z];
    const Range queries{greater<Index>(given.offset, 0),
                        given.offset + (owns_keys ? job.others : job.own).count};
    const Index offset = owns_keys ? 0 : given.offset;
    const Index head = job.first_head + place.y * job.tile_heads;
    // Without the pattern's order, queries go last first, which is heaviest first if causal.
    const Index number = place.x / job.slabs / job.parts;
    const Index strip =
        owns_keys || job.has_all_lines ? number : job.num_lines * job.strips - 1 - number;
    const Index height = job.lines.block.rows;
    const Index line =
        job.has_all_lines
            ? job.lines.heaviest_first[first_line_of(owns_keys ? head * job.sharing : head) +
                                       strip / job.strips]
            : floor_div(offset, height) + strip / job.strips;
    const Index first = greater(line * height, offset) + strip % job.strips * job.tile_tokens;
    const Index end = lesser((line + 1) * height, offset + job.own.count);
    return {.sequence = job.first_sequence + place.z,
            .head = head,
            .line = line,
            .positions = overlap_of({first, first + job.tile_tokens}, {first, end}),
            .own_offset = offset,
            .others_offset = given.offset - offset,
            .own_present = owns_keys ? given.keys : queries,
            .others_present = owns_keys ? queries : given.keys,
            .slab = static_cast<int>(place.x % job.slabs),
            .part = static_cast<int>(place.x / job.slabs % job.parts)};
  }

  [[nodiscard]] TILEMUL_DEVICE int tokens() const { return static_cast<int>(at.positions.size()); }

  [[nodiscard]] TILEMUL_DEVICE Index first_line_of(Index query_head) const {
    return job.has_groups ? query_head * job.lines.per_group : 0;
  }

  [[nodiscard]] TILEMUL_DEVICE Index count_before(const std::int32_t* starts,
                                                  Index position) const {
    const Index width = job.lines.block.cols;
    const Index column = position / width;
    int low = starts[0];
    for (int high = starts[1]; low < high;) {
      const int middle = low + (high - low) / 2;
      if (job.lines.entries[middle].column < column) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const bool is_cut = low < starts[1] && job.lines.entries[low].column == column;
    return low * width + (is_cut ? position % width : 0);
  }
};

}  // namespace tilemul::cuda
