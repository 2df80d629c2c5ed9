#pragma once

// A grouped product, and the gradient of its experts, as the back ends take them.

#include <functional>
#include <optional>
#include <vector>

#include "backend/executor.hpp"
#include "tilemul/grouped.hpp"

namespace tilemul {

/// What both products have.
struct GroupedOperands {
  int device;
  GroupEnds ends;
  /// Where each group starts, and the last one ends. Checked; or empty if `ends` is on a GPU.
  std::vector<Index> starts;
  /// `x` has `rows` × sides.rows, and an expert has `sides`.
  Index rows;
  Shape sides;
  ConstMatrixRef x;
  /// Of sparse experts, which share it unless it has groups.
  std::optional<Pattern> pattern{};
  /// On the host, for sparse experts: the plan of one, for a product of about this size.
  std::function<const Executor&(Index expert, Index size)> executor_for{};

  [[nodiscard]] Index experts() const { return ends.count; }
  [[nodiscard]] Range rows_of(Index expert) const { return {starts[expert], starts[expert + 1]}; }
  /// Among those of the pattern.
  [[nodiscard]] static Range blocks_of(const Pattern& own, Index expert) {
    if (!own.groups()) return {0, own.num_blocks()};
    return {own.indptr()[expert * own.grid().rows], own.indptr()[(expert + 1) * own.grid().rows]};
  }
};

/// Dense matrices, or lists of blocks in their stored orientation.
template <class Byte>
struct ExpertValues {
  BasicMatrixRef<Byte> first;
  /// The first is 0 where the pattern has groups, whose blocks are numbered through.
  Index expert_stride;
  Index block_stride;

  [[nodiscard]] BasicMatrixRef<Byte> at(Index expert, Index block = 0) const {
    return first.shifted(expert * expert_stride + block * block_stride);
  }
};

struct GroupedCall : GroupedOperands {
  ExpertValues<const std::byte> weights;
  MatrixRef out;
  /// A row for each expert; or no data.
  ConstMatrixRef bias{};
  /// Whether sparse experts enter as the transposes of what is stored.
  bool transposed = false;
  /// As in ProductCall.
  bool zero_fill = false;
  const float* scales = nullptr;
};

struct GroupedGradCall : GroupedOperands {
  ConstMatrixRef dy;
  ExpertValues<std::byte> out;
};

}  // namespace tilemul
