#pragma once

// A call of select_blocks(), as the back ends take it. A few queries of each block row, its
// *probes*, are scored against every key. A block's *share* is the attention that it gets, averaged
// over those probes.

#include "backend/attention.hpp"
#include "support/numbers.hpp"

namespace tilemul {

/// What one block row chooses from. `probes` is a range of probes, and `seen` and `local` are
/// ranges of key blocks.
struct RowChoice {
  Range probes;
  Range seen;
  Range local;
  /// The most blocks that the row keeps, including those that it must keep.
  Index count;

  /// A block's priority. Blocks that must stay rank highest. Next come those whose share is NaN, so
  /// that the NaN shows in the result, and then the rest by their shares.
  template <class T>
  [[nodiscard]] constexpr T rank(Index column, T share) const {
    if (column == seen.begin || (local.begin <= column && column < local.end)) return 3;
    return share >= 0 ? share : 2;
  }
  [[nodiscard]] constexpr Index forced() const {
    const bool is_first_apart = seen.size() > 0 && (local.size() == 0 || local.begin > seen.begin);
    return local.size() + (is_first_apart ? 1 : 0);
  }
};

struct SelectionRule {
  Shape block;
  Index queries;
  /// The distance between probes, which are counted back from the last query. That query decides
  /// the next token, and starting from it gives even a short last block a probe.
  Index probe_stride;
  bool is_causal;
  /// How much to keep, as a share or as a count. The other one is zero.
  double share;
  Index count;
  double threshold;

  [[nodiscard]] constexpr Index block_rows() const { return ceil_div(queries, block.rows); }
  [[nodiscard]] constexpr Index first_probe() const { return (queries - 1) % probe_stride; }
  [[nodiscard]] constexpr Index probes_before(Index query) const {
    return ceil_div(least(query, queries) - first_probe(), probe_stride);
  }

  [[nodiscard]] constexpr RowChoice choice(const Sequence& sequence, Index row) const {
    const Range own{row * block.rows, least((row + 1) * block.rows, queries)};
    const Range positions{own.begin + sequence.offset, own.end + sequence.offset};
    const Index end = is_causal ? least(sequence.keys.end, positions.end) : sequence.keys.end;
    RowChoice choice{{probes_before(own.begin), probes_before(own.end)}, {}, {}, 0};
    if (positions.end <= 0 || end <= sequence.keys.begin) return choice;
    choice.seen = {sequence.keys.begin / block.cols, ceil_div(end, block.cols)};
    const auto within = [&](Index column) {
      return column < choice.seen.begin ? choice.seen.begin : least(column, choice.seen.end);
    };
    choice.local = {within(floor_div(positions.begin, block.cols) - 1),
                    within(ceil_div(positions.end, block.cols) + 1)};
    // Rounds up, except where only the rounding error of a share such as 0.1 would cause it.
    const auto wanted = count + static_cast<Index>(share * real(choice.seen.size()) + (1 - 1e-6));
    choice.count = wanted < choice.forced() ? choice.forced() : least(wanted, choice.seen.size());
    return choice;
  }

 private:
  static constexpr Index least(Index a, Index b) { return a < b ? a : b; }
};

struct SelectionCall {
  /// An attention call whose queries are the probes. They see all keys of their sequence, and there
  /// are no values.
  AttentionCall probes;
  /// The sequences with the offsets of the real queries, not those of the probes.
  std::vector<Sequence> sequences;
  SelectionRule rule;
  /// [B, H, block rows, length].
  std::int32_t* lists;
  Index length;
};

}  // namespace tilemul
