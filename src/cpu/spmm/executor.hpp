#pragma once

#include "backend/executor.hpp"
#include "cpu/runtime/epilogue_writer.hpp"
#include "cpu/spmm/absent.hpp"
#include "cpu/spmm/int8_packing.hpp"

namespace tilemul::cpu {

/// Runs any valid schedule of sparse_dense or dense_sparse. It borrows the first three arguments.
class SpmmExecutor : public Executor {
 public:
  SpmmExecutor(const Problem& problem, const Target& target, const Schedule& schedule,
               const Tiling& tiling);

  [[nodiscard]] std::string kernel() const override { return name_of(kernel_); }
  [[nodiscard]] std::size_t memory_bytes() const override;
  [[nodiscard]] std::size_t workspace_bytes(Index size) const override;
  void run(const ProductCall& call, const Context& context) const override;

  /// The result has the shape [batch..., blocks in the order of use, block rows, block cols]. For
  /// int8, each float holds one unit, and any sums of the weights follow the blocks. Slabs are a
  /// flat array of such floats.
  [[nodiscard]] Array pack(const ConstView& values, const Context& context) const override;
  [[nodiscard]] Array unpack(const Array& packed) const override;
  [[nodiscard]] std::vector<std::int8_t> unpack_int8(const Array& packed) const override;

 private:
  class Run;

  /// The most columns that any task has at a given size, and the most of a task that makes
  /// partials.
  struct Widths {
    Index task = 0;
    Index partial = 0;
  };

  /// When values are brought into the order and type that the kernels read.
  enum class PackTime { bound, by_step, once };

  [[nodiscard]] Widths widths(Index size) const;
  /// Whether a call of this size reuses the values enough to pack them all first, and may take the
  /// memory for that.
  [[nodiscard]] bool affords_packing(Index size) const;
  [[nodiscard]] WorkspaceLayout parts(Index size, const Widths& widths, bool stages_dense,
                                      PackTime packing) const;
  void pack_into(std::byte* packed, const StridedBatch<const std::byte>& values, const Dims& batch,
                 bool zero_fill, const Team& team) const;
  /// The kernel's arguments that depend only on the block's shape.
  [[nodiscard]] SpmmArgs block_args() const;
  [[nodiscard]] bool needs_weight_sums() const { return quantizer_ && !tiling_.by_column(); }
  [[nodiscard]] Index weight_sums_bytes(Index segments) const {
    return needs_weight_sums() ? segments * form_.block.rows * Index{sizeof(std::int32_t)} : 0;
  }
  /// Where the step's sums of weights start in the result of `pack`, in bytes.
  [[nodiscard]] Index weight_sums_offset(const Step& step) const {
    return layout_.num_blocks * packer_.block_bytes() + weight_sums_bytes(step.segments.begin);
  }
  /// Converts a number of rows of the dense operand to the kernel's units.
  [[nodiscard]] Index units(Index elements) const {
    return kernel_.arithmetic.steps == 1 ? elements : ceil_div(elements, kernel_.arithmetic.steps);
  }

  const Problem& problem_;
  const Target& target_;
  const Schedule& schedule_;
  CanonicalProblem form_;
  Tiling tiling_;
  const SpmmKernel& kernel_;
  DType sum_;
  Index lanes_;
  const Primitives& primitives_;
  EpilogueWriter writer_;
  WeightPacker packer_;
  Layout layout_;
  std::optional<OperandQuantizer> quantizer_;
  FillCheck fill_check_;
  TaskPhases phases_;
  double cycles_per_column_;
};

}  // namespace tilemul::cpu
