#pragma once

// The arguments of the attention kernels. A thread block keeps a tile of its *own* tokens, and
// walks the *others*, the tokens that it scores them against. Usually queries walk keys. For the
// gradients of k and v, keys walk queries.

#include "backend/selection.hpp"
#include "cuda/kernels/args.hpp"

namespace tilemul::cuda {

/// A warp has 16 own tokens.
inline constexpr int kMostAttentionWarps = 4;
/// The sequences' offsets and key ranges travel in the arguments, so a call uploads nothing.
inline constexpr int kSequencesPerLaunch = 64;

enum class Pass : std::uint8_t { forward, refine, by_queries, by_keys };

/// What the backward passes keep for each query. A weight is e^(score − shift − log total), and the
/// mean is Σ out·dout − dlse, where lse is the log-sum-exp.
enum Statistic : std::uint8_t { kShift, kLogTotal, kMean, kStatistics };

/// The index of the first entry at or after `column`. The entries must ascend.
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

/// The queries or the keys. `first` is q or k. `second` is the gradient of out, or v.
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
  /// Without a pattern, this has no `starts`, and one block covers everything.
  BlockRowList block_rows;
  /// Whether block rows count from the first query, as key-block lists do, and not from position 0.
  bool counts_queries;
  Grouping grouping;
  Boundaries boundaries;
  /// How far the others may be from an own token.
  Window window;
  double scale;
  double softcap;
  /// Leaves out the derivative of the soft cap, as the gradient of a bias requires.
  bool stops_at_cap;
  Dropout dropout;
  /// Their rows are the own tokens. One that is not given has null data.
  Bias<const std::byte> bias;
  Bias<std::byte> dbias;

  /// By pass: out and lse; dq; or dk and dv. If the keys are cut into parts, each part stores its
  /// maximum and total in place of the lse, since a large maximum would round the total away.
  std::array<Heads<std::byte>, 2> results;
  /// The stride from the results of one part of the keys to those of the next.
  Index part_stride;
  /// The keys in each part, only without a pattern. With 0, the parts share the keys evenly.
  Index part_keys;
  /// In the backward passes: a column for each Statistic, and the gradient of the lse, if any.
  Heads<std::byte> statistics;
  Heads<const std::byte> dlse;

  /// The tokens and the heads of a tile. All lie in one block row.
  int tile_tokens;
  int tile_heads;
  /// The grid's x counts, from the fastest: slabs of the results' columns, parts of the keys,
  /// strips of a block row, and block rows. Its y counts tiles of heads, and its z sequences.
  int slabs;
  int parts;
  Index strips;
  Index num_block_rows;
  /// Whether the launch covers all block rows of the pattern. The heaviest then start first.
  bool has_all_rows;
  Index first_head;
  Index first_sequence;
  /// Whether all sequences have the same offset and keys, so that only the first is passed.
  bool are_alike;
  std::array<Sequence, kSequencesPerLaunch> sequences;
};

/// Each query gets a warp. The grid has queries along x, heads along y, and sequences along z.
struct QueryRowsArgs {
  /// `merge` joins the parts' results. `prepare` makes the statistics for the backward passes.
  enum Operation : std::uint8_t { merge, prepare } operation;
  Index queries;
  Index width;
  int parts = 1;
  Index part_stride = 0;
  /// The results of the parts for `merge`, or of the forward pass for `prepare`.
  Heads<const std::byte> out;
  Heads<const std::byte> lse;
  Heads<const std::byte> dout{};
  Heads<const std::byte> dlse{};
  /// `merge` writes out, and the lse if it is wanted. `prepare` writes the statistics.
  std::array<Heads<std::byte>, 2> results;
};

/// Converts the caller's lists of key blocks into block rows. The operations run in this order.
struct ListArgs {
  /// `tidy` sorts each list with one warp. The others transpose its result, with groups along y.
  /// `count` and `fill` take a thread for each block of keys, and `add_up` one for each group.
  enum Operation : std::uint8_t { tidy, count, add_up, fill } operation;
  Lists lists;
  /// A list keeps its length. Its unused entries come last, with a column beyond any real one.
  std::int32_t* starts;
  Entry* entries;
  /// Each group has a row for each block of keys, and one more row that covers its unused entries.
  std::int32_t* transposed_starts;
  Entry* transposed_entries;
};

/// Chooses the key blocks for some block rows of one sequence. Each block row gets a warp. The grid
/// has block rows along x, and heads along y.
struct ChoiceArgs {
  SelectionRule rule;
  Sequence sequence;
  Range block_rows;
  /// The softmax maximum and total for each probe of `block_rows`, in each block of keys.
  Heads<const std::byte> parts;
  Index part_stride;
  /// Scratch memory: `columns` shares for each block row and head.
  float* shares;
  Index columns;
  /// The output lists of this sequence.
  std::int32_t* lists;
  Index length;
};

/// The width of a *slab*, the columns of q, k and v that attention takes at a time. It is 256
/// bytes, or 128 for halves if no row is longer than that.
constexpr int slab_width(DType staged, Index widest) {
  return size_of(staged) == 2 && widest <= 64 ? 64 : static_cast<int>(256 / size_of(staged));
}

}  // namespace tilemul::cuda
