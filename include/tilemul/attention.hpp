#pragma once

#include <optional>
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

}  // namespace tilemul
