#pragma once

// The choice of key blocks, as the back ends take it. A few queries of each block row, its
// *probes*, meet every key. A block's share is the mean over those probes of the attention that it
// gets.

#include "backend/attention.hpp"
#include "support/numbers.hpp"

namespace tilemul {

/// What one block row chooses from. Ranges are of key blocks, but for the probes.
struct RowChoice {
  Range probes;
  Range seen;
  Range local;
  /// The most that it keeps, with those that it must.
  Index count;

  /// Above all shares come the blocks that must stay, and then those with a NaN, so that it shows.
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
  /// Probes are every so many queries, counted back from the last one. That is the query whose
  /// result decides the next token, and it gives even a short last block a probe.
  Index probe_stride;
  bool is_causal;
  /// One of these two is zero.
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
    // Rounded up, but not for the last bits of a share such as 0.1.
    const auto wanted = count + static_cast<Index>(share * real(choice.seen.size()) + (1 - 1e-6));
    choice.count = wanted < choice.forced() ? choice.forced() : least(wanted, choice.seen.size());
    return choice;
  }

 private:
  static constexpr Index least(Index a, Index b) { return a < b ? a : b; }
};

struct SelectionCall {
  /// Of the probes alone, which see all keys of their sequence, and have no values.
  AttentionCall probes;
  /// With the positions of the real queries.
  std::vector<Sequence> sequences;
  SelectionRule rule;
  /// [B, H, block rows, length].
  std::int32_t* lists;
  Index length;
};

}  // namespace tilemul
