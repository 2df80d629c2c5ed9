#pragma once

#include <optional>

#include "backend/product.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

struct SoftmaxCall {
  int device;
  const Pattern& pattern;
  /// Then the rows are the stored columns.
  bool transposed;
  Dims batch;
  /// Scores; or with `gradients`, their softmax.
  StridedBatch<const std::byte> input;
  StridedBatch<std::byte> out;
  Keep keep = Keep::all;
  std::optional<StridedBatch<const std::byte>> gradients{};
};

}  // namespace tilemul
