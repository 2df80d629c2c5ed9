#pragma once

#include <optional>

#include "backend/product.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

struct SoftmaxCall {
  int device;
  const Pattern& pattern;
  /// If true, the softmax runs down the stored columns.
  bool transposed;
  Dims batch;
  /// The scores. If `gradients` is set, their softmax instead.
  StridedBatch<const std::byte> input;
  StridedBatch<std::byte> out;
  Keep keep = Keep::all;
  std::optional<StridedBatch<const std::byte>> gradients{};
};

}  // namespace tilemul
