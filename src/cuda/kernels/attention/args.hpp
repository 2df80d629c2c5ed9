#pragma once

// What the kernels of attention are given. A thread block keeps a tile of its *own* tokens, and
// walks the *others* that they meet: queries walk keys, and for the gradients of k and v, keys walk
// queries.

#include "backend/selection.hpp"
#include "cuda/kernels/args.hpp"

namespace tilemul::cuda {

/// A warp has 16 own tokens.
inline constexpr int kMostAttentionWarps = 4;
/// Sequences that differ travel in the arguments themselves, so that nothing is uploaded for a
/// call.
inline constexpr int kSequencesPerLaunch = 64;

enum class Pass : std::uint8_t { forward, refine, by_queries, by_keys };

/// What the backward passes know of a query. A weight is e^(score − shift − log total), and the
/// mean is Σ out·dout − dlse.
enum Statistic : std::uint8_t { kShift, kLogTotal, kMean, kStatistics };

/// The place of the first of these ascending entries that is not before a column.
constexpr Index first_from(const Entry* entries, Index count, Index column) {
  int low = 0;
  for (auto high = static_cast<int>(count); low < high;) {
    const int middle = low + (high - low) / 2;
    if (entries[middle].column < column) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/// q, k, v or the gradient of out.
struct TokenRows {
  Heads<const std::byte> heads{};
  Index width = 0;
  /// Whether its rows are whole, aligned packs of 16 bytes, less than 2^31 bytes apart, and need no
  /// conversion.
  bool is_aligned = false;
};

/// One side of the scores. `first` makes them; `second` is v, or the gradient of out.
struct Tokens {
  Index count = 0;
  TokenRows first{};
  TokenRows second{};
};

struct AttentionArgs {
  Tokens own;
  Tokens others;
  /// How many query heads share a key head.
  int sharing;
  /// Without a pattern, it has no starts, and one block that covers everything.
  BlockRowList block_rows;
  /// Whether its blocks count queries, as lists do, and not positions.
  bool counts_queries;
  Grouping grouping;
  Boundaries boundaries;
  /// How far the others may be from an own token.
  Window window;
  double scale;
  double softcap;
  /// The gradient of a bias is that of the scores after the cap.
  bool stops_at_cap;
  Dropout dropout;
  /// Their rows are the own tokens. Each has no data if it is absent.
  Bias<const std::byte> bias;
  Bias<std::byte> dbias;

  /// The forward pass's out and lse; dq; or dk and dv. A part of the keys has two columns for the
  /// lse, the maximum and the total, since a large maximum would round the total away.
  std::array<Heads<std::byte>, 2> results;
  /// From the results of one part of the keys to those of the next.
  Index part_stride;
  /// Without a pattern, parts may be blocks of so many keys. With 0, they share the keys evenly.
  Index part_keys;
  /// In the backward passes: a column for each Statistic, and the gradient of the lse, if any.
  Heads<std::byte> statistics;
  Heads<const std::byte> dlse;

  /// A tile has these many tokens of these many heads, all in one block row.
  int tile_tokens;
  int tile_heads;
  /// Along x, from the fastest: slabs of the results' columns, parts of the keys, strips of a block
  /// row, and block rows. Tiles of heads are along y, and sequences along z.
  int slabs;
  int parts;
  Index strips;
  Index num_block_rows;
  /// Whether the launch has all block rows of the pattern, which then go heaviest first.
  bool has_all_rows;
  Index first_head;
  Index first_sequence;
  /// Whether the first sequence stands for all.
  bool are_alike;
  std::array<Sequence, kSequencesPerLaunch> sequences;
};

/// A warp for each query: along x, then heads along y, and sequences along z.
struct QueryRowsArgs {
  /// Joins the results of the parts; or takes the statistics from the forward pass's results.
  enum Operation : std::uint8_t { merge, prepare } operation;
  Index queries;
  Index width;
  int parts = 1;
  Index part_stride = 0;
  /// Of the parts, or of the forward pass.
  Heads<const std::byte> out;
  Heads<const std::byte> lse;
  Heads<const std::byte> dout{};
  Heads<const std::byte> dlse{};
  /// The merged out, and the lse if it is wanted; or the statistics.
  std::array<Heads<std::byte>, 2> results;
};

/// Puts the caller's lists in the form of a pattern, in this order of operations.
struct ListArgs {
  /// `tidy` takes a warp for each list. The others transpose its result, with groups along y and a
  /// thread for each block of keys, or for `add_up` one in all.
  enum Operation : std::uint8_t { tidy, count, add_up, fill } operation;
  Lists lists;
  /// A list keeps its length, and ends in entries beyond any column.
  std::int32_t* starts;
  Entry* entries;
  /// A group has one row more than there are blocks of keys, which holds its unused room.
  std::int32_t* transposed_starts;
  Entry* transposed_entries;
};

/// Chooses the key blocks of some block rows of one sequence: a warp for each row along x, and
/// heads along y.
struct ChoiceArgs {
  SelectionRule rule;
  Sequence sequence;
  Range block_rows;
  /// The maximum and the total of each probe of those rows, in each block of keys.
  Heads<const std::byte> parts;
  Index part_stride;
  /// Room for `columns` shares of each of those rows and each head.
  float* shares;
  Index columns;
  /// Of the sequence.
  std::int32_t* lists;
  Index length;
};

/// Attention takes this many columns of q, k and v at a time: 256 bytes of a row, or half of that
/// if no row is longer.
constexpr int slab_width(DType staged, Index widest) {
  return size_of(staged) == 2 && widest <= 64 ? 64 : static_cast<int>(256 / size_of(staged));
}

}  // namespace tilemul::cuda
