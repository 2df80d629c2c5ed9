#pragma once

// Attention's operands as its executors take them: checked, and with all options resolved.

#include <limits>
#include <optional>
#include <vector>

#include "matrix/matrix_ref.hpp"
#include "tilemul/patterns.hpp"
#include "tilemul/schedule.hpp"

namespace tilemul {

/// A matrix for each head of each sequence.
template <class Byte>
struct Heads {
  BasicMatrixRef<Byte> first;
  Index sequence_stride;
  Index head_stride;

  [[nodiscard]] constexpr BasicMatrixRef<Byte> at(Index sequence, Index head, Index row = 0) const {
    return first.shifted(sequence * sequence_stride + head * head_stride).at(row, 0);
  }
};

/// Along an axis that is counted from the end, from 1.
inline Index broadcast_stride(const Dims& shape, const Dims& strides, int back) {
  return back <= shape.size() && shape[-back] > 1 ? strides[-back] : 0;
}

/// `blocks` gives the first block of each head's bias. A stride is 0 along an axis that shares it.
template <class Byte>
struct Bias {
  Heads<Byte> blocks;
  Index block_stride;
  /// Then `blocks` gives each head's whole matrix instead, with a row for each query.
  bool is_dense = false;
};

template <class Void>
Bias<ByteOf<Void>> bias_of(const BasicView<Void>& values, bool has_groups) {
  const auto stride = [&](int back) {
    return broadcast_stride(values.shape, values.strides, back);
  };
  return {{{static_cast<ByteOf<Void>*>(values.data), values.dtype, values.strides[-2],
            values.strides[-1]},
           stride(has_groups ? 4 : 5),
           has_groups ? 0 : stride(4)},
          values.strides[-3]};
}

/// `terms` broadcast to [B, H, Lq, Lk].
template <class Void>
Bias<ByteOf<Void>> dense_bias_of(const BasicView<Void>& terms) {
  const auto stride = [&](int back) { return broadcast_stride(terms.shape, terms.strides, back); };
  return {{{static_cast<ByteOf<Void>*>(terms.data), terms.dtype, stride(2), stride(1)},
           stride(4),
           stride(3)},
          0,
          true};
}

/// A finite bias stays finite in a narrower type, since only −∞ hides.
template <class Sum>
constexpr Sum narrowed_bias(double term) {
  constexpr Sum kLargest = std::numeric_limits<Sum>::max();
  constexpr double kInfinite = std::numeric_limits<double>::infinity();
  if (term < -kLargest && term > -kInfinite) return -kLargest;
  if (term > kLargest && term < kInfinite) return kLargest;
  return static_cast<Sum>(term);
}

/// Whether a log-sum-exp, maximum + log total, is so large that its rounding would show in the
/// weights: by over 32 units in their last place, and at 10^9 by the whole total. The backward pass
/// finds the maximum and the total of such a query again.
template <class Sum>
constexpr bool is_coarse(Sum lse) {
  const Sum size = lse < 0 ? -lse : lse;
  return size >= 128 && size < std::numeric_limits<Sum>::infinity();
}

struct Sequence {
  /// The position of the first query.
  Index offset;
  Range keys;
};

/// Which group of the pattern a head of a sequence has.
struct Grouping {
  /// From a sequence's first group to the next one's, or 0 if they share them.
  Index per_sequence = 0;
  bool by_head = false;

  [[nodiscard]] constexpr Index of(Index sequence, Index head) const {
    return sequence * per_sequence + (by_head ? head : 0);
  }
};

struct AttentionCall {
  int device;
  std::vector<Sequence> sequences;
  Index heads;
  Index key_heads;
  Index queries;
  Index keys;
  Index depth;
  Index value_depth;
  Heads<const std::byte> q;
  Heads<const std::byte> k;
  Heads<const std::byte> v;
  std::optional<Pattern> pattern;
  /// Causality included.
  Window window;
  double scale;
  std::optional<Bias<const std::byte>> bias;
  Grouping grouping{};

  /// The same bias, or its gradient, in other memory.
  [[nodiscard]] Bias<std::byte> like_bias(const View& values) const {
    return bias.value().is_dense ? dense_bias_of(values)
                                 : bias_of(values, pattern.value().groups().has_value());
  }
  [[nodiscard]] Index key_head_of(Index head) const { return head / (heads / key_heads); }
};

/// The log-sum-exp is a matrix of one column.
template <class Byte>
struct Results {
  Heads<Byte> out;
  std::optional<Heads<Byte>> lse;
};

struct BackwardCall {
  Heads<const std::byte> out;
  Heads<const std::byte> lse;
  Results<const std::byte> incoming;
  Heads<std::byte> dq;
  Heads<std::byte> dk;
  Heads<std::byte> dv;
  /// Shaped like the bias's values.
  std::optional<View> dbias;
};

}  // namespace tilemul
