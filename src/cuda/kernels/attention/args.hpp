#pragma once

// What the kernels of attention are given. A thread block keeps a tile of its *own* tokens, and
// walks the *others* that they meet: queries walk keys, and for the gradients of k and v, keys walk
// queries.

#include "backend/attention.hpp"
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
  Grouping grouping;
  /// How far the others may be from an own token.
  Window window;
  double scale;
  /// Their rows are the own tokens. Each has no data if it is absent.
  Bias<const std::byte> bias;
  Bias<std::byte> dbias;

  /// The forward pass's out and lse; dq; or dk and dv. A part of the keys has two columns for the
  /// lse, the maximum and the total, since a large maximum would round the total away.
  std::array<Heads<std::byte>, 2> results;
  /// From the results of one part of the keys to those of the next.
  Index part_stride;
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

/// Attention takes this many columns of q, k and v at a time: 256 bytes of a row, or half of that
/// if no row is longer.
constexpr int slab_width(DType staged, Index widest) {
  return size_of(staged) == 2 && widest <= 64 ? 64 : static_cast<int>(256 / size_of(staged));
}

}  // namespace tilemul::cuda
