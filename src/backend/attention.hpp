#pragma once

// Attention's operands as its executors take them: checked, and with all options resolved.

#include <array>
#include <limits>
#include <optional>
#include <vector>

#include "matrix/dropout.hpp"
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

/// The stride of the axis that is `back` from the end, where 1 is the last. It is 0 if that axis is
/// broadcast.
inline Index broadcast_stride(const Dims& shape, const Dims& strides, int back) {
  return back <= shape.size() && shape[-back] > 1 ? strides[-back] : 0;
}

/// `blocks` gives the first block of each head's bias. Its stride is 0 along a broadcast axis.
template <class Byte>
struct Bias {
  Heads<Byte> blocks;
  Index block_stride;
  /// If true, `blocks` gives each head's whole matrix instead, with a row for each query.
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

/// Converts a bias to the type of the sums. A finite bias stays finite, since only −∞ may hide a
/// key.
template <class Sum>
constexpr Sum narrowed_bias(double term) {
  constexpr Sum kLargest = std::numeric_limits<Sum>::max();
  constexpr double kInfinite = std::numeric_limits<double>::infinity();
  if (term < -kLargest && term > -kInfinite) return -kLargest;
  if (term > kLargest && term < kInfinite) return kLargest;
  return static_cast<Sum>(term);
}

/// Whether a log-sum-exp (maximum + log total) is so large that its rounding error would show in
/// the weights. That error would pass 32 units in their last place, and at 10^9 it loses the whole
/// total. For such a query, the backward pass finds the maximum and the total again.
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
  /// The step from one sequence's first group to the next one's, or 0 if all sequences share their
  /// groups.
  Index per_sequence = 0;
  bool by_head = false;
  /// With `by_head`, how many neighbouring heads share a group.
  Index heads_per_group = 1;

  [[nodiscard]] constexpr Index of(Index sequence, Index head) const {
    return sequence * per_sequence + (by_head ? head / heads_per_group : 0);
  }
  /// Whether the heads that share their keys also share their group.
  [[nodiscard]] constexpr bool follows_keys() const { return !by_head || heads_per_group > 1; }
};

/// The caller's lists of key blocks, whose entries are not checked yet. Their rows count queries,
/// whereas a pattern's rows count positions.
struct Lists {
  const std::int32_t* data;
  /// The axes are the sequences, the groups of heads, the block rows and the entries of a list.
  std::array<Index, 4> extents;
  std::array<Index, 4> strides;
  Shape block;
  /// The number of blocks of keys.
  Index columns;

  [[nodiscard]] constexpr Index groups() const { return extents[0] * extents[1]; }
  [[nodiscard]] constexpr Index per_group() const { return extents[2]; }
  [[nodiscard]] constexpr Index length() const { return extents[3]; }
  /// Block rows are numbered group after group.
  [[nodiscard]] constexpr const std::int32_t* row(Index number) const {
    const Index group = number / per_group();
    return data + group / extents[1] * strides[0] + group % extents[1] * strides[1] +
           number % per_group() * strides[2];
  }
};

/// The boundaries of packed sequences, in the caller's own memory.
struct Boundaries {
  /// Null if nothing is packed.
  const std::int32_t* data = nullptr;
  Index count = 0;
  Index sequence_stride = 0;
  Index stride = 0;

  [[nodiscard]] constexpr Index at(Index sequence, Index number) const {
    return data[sequence * sequence_stride + number * stride];
  }

  /// The packed sequence that holds `position`. It is empty if the position lies outside all
  /// boundaries.
  [[nodiscard]] constexpr Range around(Index sequence, Index position) const {
    if (data == nullptr) return {-Window::kUnlimited, Window::kUnlimited};
    Index passed = 0;
    for (Index end = count; passed < end;) {
      const Index middle = (passed + end) / 2;
      if (at(sequence, middle) <= position) {
        passed = middle + 1;
      } else {
        end = middle;
      }
    }
    if (passed == 0 || passed == count) return {position, position};
    return {at(sequence, passed - 1), at(sequence, passed)};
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
  /// For causal attention, `after` is 0.
  Window window;
  double scale;
  std::optional<Bias<const std::byte>> bias;
  Grouping grouping{};
  /// Never set together with `pattern`.
  std::optional<Lists> lists{};
  Boundaries boundaries{};
  /// Zero means that scores are not capped.
  double softcap = 0;
  Dropout dropout{};

  /// Describes other values, such as the bias's gradient, in the same way as the bias.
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
