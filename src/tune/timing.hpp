#pragma once

// Times executors on row-major zeros of the planned size, instead of on the caller's operands.

#include "backend/executor.hpp"

namespace tilemul {

struct ScratchOperands {
  explicit ScratchOperands(const Problem& problem);

  Array lhs;
  Array rhs;
  Array out;
  std::vector<float> scales;
};

/// An executor with its operands; a sparse operand is packed in advance. It borrows `operands`.
class TimedProduct {
 public:
  TimedProduct(const Problem& problem, const ScratchOperands& operands,
               std::unique_ptr<Executor> executor);

  /// The time of one run, with its data in the caches.
  [[nodiscard]] double seconds() const;

 private:
  std::unique_ptr<Executor> executor_;
  Array lhs_;
  ProductCall call_;
};

}  // namespace tilemul
