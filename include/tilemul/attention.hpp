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

/// Whether attention is causal, and how the queries line up with the keys. Every choice but `none`
/// hides the keys after a query's position.
///
/// `start` puts the first query at position 0. `end` puts the last query at the last key.
/// `at_offset` takes the first query's position from `q_offset`, which may be left out only if
/// there are as many queries as keys.
enum class Causal : std::uint8_t { none, start, end, at_offset };

/// The Causal with this name. An unknown name is an error.
Causal parse_causal(std::string_view text);

/// Lists the blocks of keys that each block of queries sees. Unlike a Pattern, the lists are an
/// ordinary input of the call.
///
/// `lists` is [B or 1, H or Hk or 1, ⌈Lq / block.rows⌉, n]. Each list may be in any order, and is
/// padded with −1. A repeated block counts once. A block that is out of range is an error on the
/// CPU, and is skipped on a GPU.
struct BlockLists {
  Integers lists;
  Shape block;
};

/// Which keys each query sees, and how its scores are changed. AttentionInputs defines the letters
/// in the shapes.
struct AttentionOptions {
  /// The keys that each query may see. Rows are query positions and columns are keys, and the
  /// pattern may have more of both than the call uses. It has either no groups, or one for each
  /// query head. Without a pattern, only the options below hide keys.
  std::optional<Pattern> pattern{};
  Causal causal = Causal::none;
  /// Hides the keys that are too far from a query's position.
  Window window{};
  /// The factor on q·kᵀ. By default 1/√D.
  std::optional<double> scale{};
  /// Added to the scaled scores; −∞ hides a key. The leading axes of its values broadcast to
  /// [B, H], or to [B] if it has groups. The bias must lie on `pattern`. Without a pattern, the
  /// bias must have an element wherever a query sees a key.
  std::optional<BlockMatrix> bias{};
  /// Each of these three is empty, holds one number for all sequences, or holds one for each. Query
  /// i is at position q_offset + i, and sees nothing if that is negative. Keys before the start, or
  /// from the length on, are never read.
  std::vector<Index> q_offset{};
  std::vector<Index> key_starts{};
  std::vector<Index> key_lengths{};
  /// A dense mask that broadcasts to [B, H, Lq, Lk]. Flags are true where a query may see a key. A
  /// view holds terms that are added to the scaled scores, where −∞ hides a key. A mask cannot be
  /// combined with `bias`.
  std::optional<std::variant<Flags, ConstView>> mask{};
  /// If true, `pattern` has a group for each sequence, or for each head of each sequence.
  bool pattern_by_sequence = false;
  /// An alternative to `pattern`, `bias` and `mask`, which must then all be unset.
  std::optional<BlockLists> blocks{};
  /// The boundaries of S sequences that are packed end to end, as [S + 1] or [B, S + 1]. They run
  /// from 0 to Lk, and never decrease. A query sees only the keys of its own sequence. The CPU
  /// checks the boundaries. A GPU does not, but wrong ones cause no access out of bounds.
  std::optional<Integers> sequences{};
  /// A scaled score s becomes softcap·tanh(s / softcap), before any bias.
  std::optional<double> softcap{};
  /// The probability that a weight is set to zero. The other weights are multiplied by 1 / (1 −
  /// dropout). Which weights are dropped depends only on `seed`, the sequence, the head, the query
  /// and the key.
  double dropout = 0;
  std::uint64_t seed = 0;
};

/// Queries q [B, H, Lq, D], keys k [B, Hk, Lk, D] and values v [B, Hk, Lk, Dv]. The axes are the
/// batch, the heads, the tokens and the depth. All three have one type, and any strides. Query head
/// h uses key head h ÷ (H / Hk).
struct AttentionInputs {
  ConstView q;
  ConstView k;
  ConstView v;
};

/// The output, [B, H, Lq, Dv], and optionally the log-sum-exp of each query's scores, [B, H, Lq].
/// attention_grad also takes their gradients in this form.
template <class ViewType>
struct AttentionResults {
  ViewType out;
  std::optional<ViewType> lse{};
};

/// Where attention_grad writes. `q`, `k` and `v` have the shapes of those inputs. `bias` has the
/// shape of the bias's values. For an additive mask, `bias` has the mask's leading axes and then
/// [Lq, Lk].
struct AttentionGradients {
  View q;
  View k;
  View v;
  std::optional<View> bias{};
};

/// The shape that `out` must have. Shapes that do not fit raise the same error as in attention().
Dims attention_shape(const Dims& q, const Dims& k, const Dims& v);

/// Computes softmax(scale·q·kᵀ + bias)·v over the keys that each query sees, without storing the
/// scores. A query that sees no key gives zeros, and a log-sum-exp of −∞. If the operands are on a
/// CUDA device, the call runs there, whatever the target.
void attention(const AttentionInputs& inputs, const AttentionResults<View>& results,
               const AttentionOptions& options = {}, const Target& target = Target::cpu(),
               const Context& context = {});

/// The backward pass of attention(). `results` holds what the forward pass wrote, and must include
/// the log-sum-exp. `incoming` holds the gradients of the loss with respect to those results.
void attention_grad(const AttentionInputs& inputs, const AttentionResults<ConstView>& results,
                    const AttentionResults<ConstView>& incoming,
                    const AttentionGradients& gradients, const AttentionOptions& options = {},
                    const Target& target = Target::cpu(), const Context& context = {});

/// How select_blocks() chooses.
struct SelectionOptions {
  /// The number of queries and of keys in a block.
  Shape block{64, 64};
  /// How many blocks of keys each block of queries keeps: a share of those that it can see, or a
  /// count. The first block of keys and the local ones, around the queries' own positions, are
  /// always kept. They count towards this number, and may exceed it.
  std::variant<double, Index> keep = 0.25;
  /// Any other block is left out if its estimated share of the attention is below this.
  double threshold = 0;
  /// How many queries of each block the estimate uses, from 1 to 16.
  Index probes = 2;
  /// These five mean the same as in AttentionOptions.
  Causal causal = Causal::none;
  std::optional<double> scale{};
  std::vector<Index> q_offset{};
  std::vector<Index> key_starts{};
  std::vector<Index> key_lengths{};
};

/// The shape of the lists that select_blocks() writes: [B, H, ⌈Lq / block.rows⌉, n], where n is the
/// longest that a list can be.
Dims selection_shape(const Dims& q, const Dims& k, const SelectionOptions& options);

/// For each block of queries, chooses the blocks of keys that get most of its attention, by an
/// estimate. `lists` is row-major, and on the device of q. Each list ascends, and is padded with
/// −1, so it can be used as BlockLists.
void select_blocks(const ConstView& q, const ConstView& k, std::span<std::int32_t> lists,
                   const SelectionOptions& options = {}, const Target& target = Target::cpu(),
                   const Context& context = {});

}  // namespace tilemul
