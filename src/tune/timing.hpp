#pragma once

// Times executors on zeros of the planned size, row-major, in place of the caller's operands.

#include "backend/executor.hpp"

namespace tilemul {

struct ScratchOperands {
  explicit ScratchOperands(const Problem& problem);

  Array lhs;
  Array rhs;
  Array out;
  std::vector<float> scales;
};

/// An executor with its operands, of which a sparse one is bound. It borrows `operands`.
class TimedProduct {
 public:
  TimedProduct(const Problem& problem, const ScratchOperands& operands,
               std::unique_ptr<Executor> executor);

  /// Of one run, when its data is in the caches.
  [[nodiscard]] double seconds() const;

 private:
  std::unique_ptr<Executor> executor_;
  Array lhs_;
  ProductCall call_;
};

}  // namespace tilemul
