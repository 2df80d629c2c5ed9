#pragma once

#include "backend/executor.hpp"
#include "cpu/model/tiling.hpp"
#include "cpu/runtime/epilogue_writer.hpp"
#include "cpu/runtime/task_phases.hpp"

namespace tilemul::cpu {

/// Runs any valid schedule of the sampled product. It borrows the first three arguments.
///
/// The *depth* is the inner dimension in the kernels' units, laid end to end over a summed batch.
/// It is taken in rounds: all workers pack that much of B, and then each walks its block rows of A.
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

  /// The blocks that a run has in one block row, and those of them that reach the kept triangle.
  struct Row {
    Index block_row;
    Range blocks;
    Range computed;
  };

  void add_run(Range run, const BlockCoordinates& coordinates);
  [[nodiscard]] Index packed_columns() const;
  [[nodiscard]] Index longest_round() const;
  /// The depth of packed B that takes as much memory as carrying every sum does.
  [[nodiscard]] Index depth_of_carry() const;
  [[nodiscard]] Index round_depth(Index depth) const;
  [[nodiscard]] WorkspaceLayout parts(Index round, bool carries) const;

  const Problem& problem_;
  const Target& target_;
  const Schedule& schedule_;
  CanonicalProblem form_;
  const SddmmKernel& kernel_;
  DType sum_;
  Index lanes_;
  const Primitives& primitives_;
  EpilogueWriter writer_;
  /// A block's strips of B, the width of its rows of sums, and how many blocks a kernel call takes.
  Index strips_;
  Index sums_width_;
  Index bunch_;

  /// The blocks of each run, ascending.
  std::vector<Index> blocks_;
  std::vector<Row> rows_;
  std::vector<Range> task_rows_;
  /// The block columns of B that any block reads, group after group, and each block's place there.
  std::vector<std::int32_t> used_columns_;
  std::vector<std::int32_t> column_place_;
  TaskPhases phases_;
};

}  // namespace tilemul::cpu
