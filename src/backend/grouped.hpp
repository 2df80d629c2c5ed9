#pragma once

// A grouped product, and the gradient of its experts, as the back ends take them.

#include <functional>
#include <optional>
#include <vector>

#include "backend/executor.hpp"
#include "tilemul/grouped.hpp"

namespace tilemul {

/// The operands that the product and its gradient have in common.
struct GroupedOperands {
  int device;
  GroupEnds ends;
  /// Where each group starts, and where the last one ends, already checked. Empty if `ends` is on a
  /// GPU.
  std::vector<Index> starts;
  /// `x` is `rows` × sides.rows, and each expert has the shape `sides`.
  Index rows;
  Shape sides;
  ConstMatrixRef x;
  /// The pattern of sparse experts. It has a group for each expert, or else they all share it.
  std::optional<Pattern> pattern{};
  /// Gives an expert's executor for a product of about this size. Set only for sparse experts on
  /// the host.
  std::function<const Executor&(Index expert, Index size)> executor_for{};

  [[nodiscard]] Index experts() const { return ends.count; }
  [[nodiscard]] Range rows_of(Index expert) const { return {starts[expert], starts[expert + 1]}; }
  /// The range of the pattern's blocks that belong to an expert.
  [[nodiscard]] static Range blocks_of(const Pattern& own, Index expert) {
    if (!own.groups()) return {0, own.num_blocks()};
    return {own.indptr()[expert * own.grid().rows], own.indptr()[(expert + 1) * own.grid().rows]};
  }
};

/// The experts' weights: dense matrices, or lists of blocks in their stored orientation.
template <class Byte>
struct ExpertValues {
  BasicMatrixRef<Byte> first;
  /// `expert_stride` is 0 if the pattern has groups, since its blocks are then numbered across all
  /// experts.
  Index expert_stride;
  Index block_stride;

  [[nodiscard]] BasicMatrixRef<Byte> at(Index expert, Index block = 0) const {
    return first.shifted(expert * expert_stride + block * block_stride);
  }
};

struct GroupedCall : GroupedOperands {
  ExpertValues<const std::byte> weights;
  MatrixRef out;
  /// A row for each expert. Its `data` is null if there is no bias.
  ConstMatrixRef bias{};
  /// Whether the product uses the transposes of the stored sparse experts.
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
