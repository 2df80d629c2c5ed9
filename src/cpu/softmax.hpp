#pragma once

#include <optional>

#include "cpu/call.hpp"
#include "tilemul/pattern.hpp"
#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul::cpu {

struct SoftmaxCall {
  const Pattern& pattern;
  /// Then the rows are the stored columns.
  bool transposed;
  Dims batch;
  /// Scores; or with `gradients`, their softmax.
  Stack<const std::byte> input;
  Stack<std::byte> out;
  Keep keep = Keep::all;
  std::optional<Stack<const std::byte>> gradients{};
};

void run_softmax(const SoftmaxCall& call, const Target& target, const Context& context);

}  // namespace tilemul::cpu
