#pragma once

#include "cpu/layout.hpp"
#include "cpu/store.hpp"
#include "cpu/values.hpp"

namespace tilemul::cpu {

/// Runs any valid schedule of sparse_dense or dense_sparse. It borrows the first three arguments.
class ProductExecutor {
 public:
  ProductExecutor(const Problem& problem, const Target& target, const Schedule& schedule,
                  const Tiling& tiling);

  [[nodiscard]] std::size_t memory_bytes() const;
  [[nodiscard]] std::size_t workspace_bytes(Index size) const;

  /// [batch..., blocks in the order of use, block rows, block cols]
  [[nodiscard]] Array pack(const Stack<const std::byte>& values, const Dims& batch) const;
  [[nodiscard]] Array unpack(const Array& packed) const;

  void run(const ProductCall& call, const Context& context) const;

 private:
  class Run;

  /// The most columns that a task has at this size: of all tasks, and of those that make partials.
  struct Widths {
    Index task = 0;
    Index partial = 0;
  };

  /// When values are brought into the order and type that the kernels read.
  enum class Packing { bound, by_step, once };

  [[nodiscard]] Widths widths(Index size) const;
  /// Whether a run of this size uses values often enough to pack them all, and has the memory.
  [[nodiscard]] bool affords_packing(Index size) const;
  [[nodiscard]] Demand demand(Index size, const Widths& widths, bool stages_dense,
                              Packing packing) const;
  void pack_into(std::byte* packed, const Stack<const std::byte>& values, const Dims& batch,
                 const Team& team) const;
  /// Rows of the dense operand, in the kernels' units.
  [[nodiscard]] Index units(Index elements) const {
    return tiling_.pairs ? ceil_div(elements, 2) : elements;
  }

  const Problem& problem_;
  const Target& target_;
  const Schedule& schedule_;
  Frame frame_;
  Tiling tiling_;
  DType sum_;
  Index lanes_;
  KernelChoice choice_;
  Store store_;
  ValueFeed feed_;
  Layout layout_;
  Agenda agenda_;
  double cycles_per_column_;
};

}  // namespace tilemul::cpu
