#pragma once

#include "backend/executor.hpp"
#include "cpu/model/tiling.hpp"
#include "cpu/runtime/epilogue_writer.hpp"
#include "cpu/runtime/task_phases.hpp"

namespace tilemul::cpu {

/// Runs any valid schedule of the sampled product. It borrows the first three arguments.
///
/// The *depth* is the inner dimension in the kernel's units. A batch that is summed lies end to end
/// along it. The depth is processed in *rounds*: all workers pack one round of the operands, and
/// then each walks its tasks. A task takes B in *panels*, each as many block columns as stay in the
/// L2 cache while the task goes through its block rows of A.
class SddmmExecutor : public Executor {
 public:
  SddmmExecutor(const Problem& problem, const Target& target, const Schedule& schedule,
                const SddmmKernel& kernel);

  [[nodiscard]] std::string kernel() const override { return name_of(kernel_); }
  [[nodiscard]] std::size_t memory_bytes() const override;
  [[nodiscard]] std::size_t workspace_bytes(Index size) const override;
  void run(const ProductCall& call, const Context& context) const override;

 private:
  class Run;

  /// Packed lines whose depth is a multiple of kCrowdedDepth would share a few sets of the L1
  /// cache, so they are padded by kSpareDepth.
  static constexpr Index kCrowdedDepth = 256;
  static constexpr Index kSpareDepth = 16;

  /// The blocks that a run has in one block row and panel, and those of them that reach the kept
  /// triangle.
  struct Row {
    std::int32_t block_row;
    std::int32_t panel;
    Range blocks;
    Range computed;
  };

  /// The block rows of A, or block columns of B, that any block reads.
  struct Lines {
    /// Numbered group after group.
    std::vector<std::int32_t> used;
    /// For each block row or column, its index in `used`, or −1.
    std::vector<std::int32_t> places;

    void number_used();
  };

  [[nodiscard]] Index panel_cols() const;
  void add_run(Range run, const BlockCoordinates& coordinates);
  /// The number of rows of A and columns of B that are used.
  [[nodiscard]] Index packed_lines() const;
  [[nodiscard]] Index longest_round() const;
  /// The depth of packed operands that takes as much memory as carrying every sum does.
  [[nodiscard]] Index depth_of_carry() const;
  [[nodiscard]] Index round_depth(Index depth) const;
  [[nodiscard]] WorkspaceLayout parts(Index packed_elements, bool carries) const;

  const Problem& problem_;
  const Target& target_;
  const Schedule& schedule_;
  CanonicalProblem form_;
  const SddmmKernel& kernel_;
  DType sum_;
  Index lanes_;
  const Primitives& primitives_;
  EpilogueWriter writer_;
  /// In order: the strips of B in a block, the width of a block's rows of sums, and the number of
  /// blocks that one kernel call takes.
  Index strips_;
  Index sums_width_;
  Index bunch_;

  /// The blocks of each run, ascending.
  std::vector<Index> blocks_;
  std::vector<Row> rows_;
  std::vector<Range> task_rows_;
  std::vector<Index> task_first_blocks_;
  Lines lhs_lines_;
  Lines rhs_lines_;
  TaskPhases phases_;
};

}  // namespace tilemul::cpu
