#pragma once

// The interface between the entry points and a back end.

#include <memory>

#include "backend/attention.hpp"
#include "backend/selection.hpp"
#include "backend/softmax.hpp"
#include "schedule/planned.hpp"
#include "tilemul/array.hpp"
#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

struct GroupedCall;
struct GroupedGradCall;

/// Runs one valid schedule, from any number of threads at once.
class Executor {
 public:
  virtual ~Executor() = default;

  /// The name of the kernel that runs the planned size.
  [[nodiscard]] virtual std::string kernel() const = 0;
  [[nodiscard]] virtual std::size_t memory_bytes() const = 0;
  [[nodiscard]] virtual std::size_t workspace_bytes(Index size) const = 0;
  virtual void run(const ProductCall& call, const Context& context) const = 0;

  /// pack() copies a sparse operand's values into the layout that the kernel reads fastest, and
  /// unpack() reverses that. The sampled product has no sparse operand.
  [[nodiscard]] virtual Array pack(const ConstView& /*values*/, const Context& /*context*/) const {
    throw ArgumentError("a sampled plan has no sparse operand to bind");
  }
  [[nodiscard]] virtual Array unpack(const Array& packed) const { return packed; }
  [[nodiscard]] virtual std::vector<std::int8_t> unpack_int8(const Array& /*packed*/) const {
    return {};
  }
};

struct Backend {
  /// The executor borrows the problem and the schedule.
  std::unique_ptr<Executor> (*make_executor)(const Problem&, const Target&, const Planned&);
  void (*softmax)(const SoftmaxCall&, const Target&, const Context&);
  void (*attention)(const AttentionCall&, const Results<std::byte>&, const Target&, const Context&);
  void (*attention_backward)(const AttentionCall&, const BackwardCall&, const Target&,
                             const Context&);
  void (*select_blocks)(const SelectionCall&, const Target&, const Context&);
  void (*grouped_matmul)(const GroupedCall&, const Target&, const Context&);
  void (*grouped_matmul_grad)(const GroupedGradCall&, const Target&, const Context&);
};

}  // namespace tilemul
