#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "tilemul/block_matrix.hpp"
#include "tilemul/patterns.hpp"
#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// All but `none` hide the keys after a query's position. `start` puts the first query at position
/// 0, and `end` the last query at the last key. `at_offset` leaves that to `q_offset`, which may be
/// absent only if there are as many queries as keys.
enum class Causal : std::uint8_t { none, start, end, at_offset };

Causal parse_causal(std::string_view text);

/// A pattern that is an input of the call. `lists` is [B or 1, H or Hk or 1, ⌈Lq / block.rows⌉, n]:
/// for each block of queries, the blocks of keys that it sees, in any order and padded with −1. A
/// repeated block counts once. One out of range is an error on the CPU, and skipped on a GPU.
struct BlockLists {
  Integers lists;
  Shape block;
};

struct AttentionOptions {
  /// Rows are positions and columns are keys; it may have more of both. It has no groups, or one
  /// for each query head. Without it, only the options below hide keys.
  std::optional<Pattern> pattern{};
  Causal causal = Causal::none;
  Window window{};
  /// By default 1/√D.
  std::optional<double> scale{};
  /// Added to the scaled scores; −∞ hides an element. The leading axes of its values broadcast to
  /// [B, H], or to [B] if it has groups. It lies on the pattern; without one, it must have every
  /// element at which a query sees a key.
  std::optional<BlockMatrix> bias{};
  /// Each is empty, one number, or one for each sequence. Query i is at position q_offset + i, and
  /// sees nothing if that is negative. Keys outside [start, length) are never read.
  std::vector<Index> q_offset{};
  std::vector<Index> key_starts{};
  std::vector<Index> key_lengths{};
  /// Broadcasts to [B, H, Lq, Lk]. Flags are true where a query may see a key; terms are added to
  /// the scaled scores, and −∞ hides. It cannot be combined with `bias`.
  std::optional<std::variant<Flags, ConstView>> mask{};
  /// Then the pattern has a group for each sequence, or for each head of each sequence.
  bool pattern_by_sequence = false;
  /// In the place of `pattern`, `bias` and `mask`.
  std::optional<BlockLists> blocks{};
  /// The boundaries of packed sequences, [S + 1] or [B, S + 1], which run from 0 to Lk and never
  /// fall. A query sees only keys between the same two boundaries as its position. They are checked
  /// on the CPU; on a GPU, wrong ones lead to no access out of bounds.
  std::optional<Integers> sequences{};
  /// A scaled score s becomes softcap·tanh(s / softcap), before any bias.
  std::optional<double> softcap{};
  /// The chance that a weight is zeroed; the others grow by 1 / (1 − dropout). Which ones depends
  /// on the seed, the sequence, the head, the query and the key alone.
  double dropout = 0;
  std::uint64_t seed = 0;
};

/// q [B, H, Lq, D], k [B, Hk, Lk, D] and v [B, Hk, Lk, Dv], of one type and with any strides. Query
/// head h uses key head h ÷ (H / Hk).
struct AttentionInputs {
  ConstView q;
  ConstView k;
  ConstView v;
};

/// [B, H, Lq, Dv], and each query's log-sum-exp, [B, H, Lq]; or the gradients of those.
template <class ViewType>
struct AttentionResults {
  ViewType out;
  std::optional<ViewType> lse{};
};

/// Each has the shape of its input. The last has that of the bias's values; or that of the terms of
/// a mask, but [Lq, Lk] in its last two axes.
struct AttentionGradients {
  View q;
  View k;
  View v;
  std::optional<View> bias{};
};

/// The shape that `out` must have, or the error that attention would raise about the shapes.
Dims attention_shape(const Dims& q, const Dims& k, const Dims& v);

/// softmax(scale·q·kᵀ + bias)·v over the keys that each query sees, without storing the scores. A
/// query that sees none gives zeros, and a log-sum-exp of −∞. Operands on a CUDA device are worked
/// on there, whatever the target.
void attention(const AttentionInputs& inputs, const AttentionResults<View>& results,
               const AttentionOptions& options = {}, const Target& target = Target::cpu(),
               const Context& context = {});

/// `results` are attention's, with the log-sum-exp, and `incoming` the gradients of a loss by them.
void attention_grad(const AttentionInputs& inputs, const AttentionResults<ConstView>& results,
                    const AttentionResults<ConstView>& incoming,
                    const AttentionGradients& gradients, const AttentionOptions& options = {},
                    const Target& target = Target::cpu(), const Context& context = {});

struct SelectionOptions {
  Shape block{64, 64};
  /// For each block of queries: a share of the blocks that it can see, or a count. The first block
  /// and the local ones count too, and are kept even if they are more.
  std::variant<double, Index> keep = 0.25;
  /// Other blocks are also left out if their estimated share of the attention is below this.
  double threshold = 0;
  /// The queries of each block that the estimate is taken from, from 1 to 16.
  Index probes = 2;
  /// As for attention.
  Causal causal = Causal::none;
  std::optional<double> scale{};
  std::vector<Index> q_offset{};
  std::vector<Index> key_starts{};
  std::vector<Index> key_lengths{};
};

/// [B, H, ⌈Lq / block.rows⌉, n], where n is the most that a list can hold.
Dims selection_shape(const Dims& q, const Dims& k, const SelectionOptions& options);

/// Chooses the blocks of keys that take the most of each block of queries' attention. `lists` is
/// row-major, on the device of q; each list ascends, and is padded with −1.
void select_blocks(const ConstView& q, const ConstView& k, std::span<std::int32_t> lists,
                   const SelectionOptions& options = {}, const Target& target = Target::cpu(),
                   const Context& context = {});

}  // namespace tilemul
