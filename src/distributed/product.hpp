#pragma once

// The products of one rank's part. Each plans and takes its memory before the ranks agree, so that
// nothing can fail once messages are under way.

#include "distributed/part.hpp"
#include "tilemul/plan_cache.hpp"

namespace tilemul::distributed {

/// Checked operands. `operand` and `out` are both vectors, or both matrices.
struct Multiplication {
  ConstView values;
  bool transposed;
  ConstView operand;
  View out;
  const Epilogue& epilogue;
};

class Multiplier {
 public:
  Multiplier(const Part& part, Target target) : part_(part), target_(std::move(target)) {}

  /// Both products call commit() with `action`, and return the bytes sent.
  Index multiply(Collective& collective, std::string_view action, const Multiplication& call,
                 const ParallelFor& parallel_for);
  /// `lhs` has the part's rows, and `rhs` a row for each of its columns.
  Index sample(Collective& collective, std::string_view action, const ConstView& lhs,
               const ConstView& rhs, const View& out, const ParallelFor& parallel_for);

 private:
  enum Buffer { kLent, kGhosts, kBoundary, kSums, kWorkspace, kBuffers };
  struct Step;

  /// Memory that is kept for the next call.
  View buffer(Buffer which, DType dtype, const Dims& shape);
  Step prepare(const Collective& collective, Op op, const ConstView& operand, bool transposed,
               const ParallelFor& parallel_for);

  std::span<std::byte> workspace(std::size_t bytes);

  const Part& part_;
  Target target_;
  /// Up to three plans for each size class, type and product in use.
  PlanCache plans_{32};
  std::array<std::optional<Array>, kBuffers> buffers_;
};

}  // namespace tilemul::distributed
