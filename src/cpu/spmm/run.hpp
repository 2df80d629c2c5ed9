#pragma once

#include <utility>

#include "cpu/spmm/executor.hpp"

namespace tilemul::cpu {

/// One call of sparse × dense or dense × sparse.
class SpmmExecutor::Run {
 public:
  Run(const SpmmExecutor& plan, const ProductCall& call, const Context& context);

  void run();

 private:
  // Some steps of a task, on one panel of one matrix.
  struct Item {
    int worker;
    Index task;
    Index matrix;
    Range steps;
    Range columns{};
    Range task_columns{};
  };

  // run.cpp makes the choices for the call, and shares out its work.
  [[nodiscard]] bool can_read_dense_in_place() const;
  [[nodiscard]] bool has_single_matrix() const;
  [[nodiscard]] bool has_zero_fill() const;
  [[nodiscard]] PackTime choose_packing() const;
  [[nodiscard]] bool outgrows_caches() const;
  template <class Body>
  void for_all_rows(Index wave, Index rows, const Body& body) const;
  void stage_dense(Index wave) const;
  void store_carry(Index wave) const;
  [[nodiscard]] Range slice_of(Index task, Index slice, Index slices) const;
  void reduce(const Reduction& reduction, Index matrix) const;

  // walk.cpp takes a worker through one item.
  void forget_panels() const;
  void compute(Item item, Index panel) const;
  void walk_slabs(const Item& item) const;
  [[nodiscard]] bool prefers_strided_sums() const;
  [[nodiscard]] bool can_sum_in_output(const Item& item, Index padded_width) const;
  void walk_steps(const Item& item) const;
  [[nodiscard]] PrefetchHint upcoming_output(const Item& item, const Step& step) const;
  [[nodiscard]] PrefetchHint upcoming_operand(const Item& item, Index number) const;
  void pack_panel(const Item& item, const ConstMatrixRef& source, const MatrixRef& panel,
                  Index number) const;
  void multiply(SpmmArgs& args, const Step& step, const ConstMatrixRef& source,
                const MatrixRef& sums, Index width) const;
  [[nodiscard]] const std::int32_t* weight_sums(const SpmmArgs& args, const Step& step,
                                                int worker) const;
  [[nodiscard]] const float* scales_of(const Step& step) const;
  void store_band(const Item& item, const Step& step, const MatrixRef& sums) const;

  // The size of a dense operand with `rows` rows, as a multiple of all the team's L2 caches.
  [[nodiscard]] double share_of_l2(Index rows) const {
    return real(matrices_ * form_.groups * rows * call_.size) * real(size_of(plan_.sum_)) /
           real(plan_.target_.l2_bytes * team_.size());
  }

  // Whether the kernel takes single columns instead of panels. A few of them take turns on each
  // step.
  [[nodiscard]] bool takes_turns() const { return tiling_.by_column() && !tiling_.fills_slabs(); }

  [[nodiscard]] Index panels_in(Index width) const {
    return ceil_div(width, tiling_.vectors * (tiling_.fills_slabs() ? 1 : plan_.lanes_));
  }

  [[nodiscard]] ConstMatrixRef dense(Index matrix, Index group) const {
    return call_.rhs.at(call_.batch, first_matrix_ + matrix, group);
  }

  [[nodiscard]] MatrixRef staged(Index matrix, Index group) const {
    const Index rows = plan_.units(form_.shape.cols);
    const MatrixRef first{workspace_.of_matrix(matrix, kStaged), plan_.sum_,
                          tiling_.by_column() ? 1 : call_.size, tiling_.by_column() ? rows : 1};
    return first.shifted(group * rows * call_.size);
  }

  [[nodiscard]] MatrixRef carry(Index matrix, Index group) const {
    return MatrixRef{workspace_.of_matrix(matrix, kCarry), plan_.sum_, call_.size, 1}.at(
        group * form_.shape.rows, 0);
  }

  [[nodiscard]] MatrixRef partial(Index matrix, Index slot) const {
    return MatrixRef{workspace_.of_matrix(matrix, kPartials), *plan_.problem_.partial_dtype,
                     widths_.partial, 1}
        .at(slot * form_.block.rows, 0);
  }

  void pack(const ConstMatrixRef& from, const MatrixRef& to, Shape extent) const {
    packer_of(plan_.kernel_.arithmetic, plan_.primitives_)(from, to, extent.rows, extent.cols);
  }

  // Where the sum for an element of the output is written, and the epilogue to apply on the way.
  [[nodiscard]] std::pair<MatrixRef, EpilogueArgs> destination(Sink sink, Index matrix, Index group,
                                                               Index row, Index col) const {
    if (plan_.phases_.has_adds()) {
      return {carry(matrix, group).at(row, col), {.beta = sink == Sink::add ? 1.0 : 0.0}};
    }
    return {call_.out.at(call_.batch, first_matrix_ + matrix, group).at(row, col),
            call_.epilogue.at(row, col)};
  }

  [[nodiscard]] Range output_rows(BlockSpan span) const {
    return output_rows(span.first, span.count);
  }
  [[nodiscard]] Range output_rows(Index first, Index count) const {
    return {first * form_.block.rows,
            std::min(form_.shape.rows, (first + count) * form_.block.rows)};
  }

  const SpmmExecutor& plan_;
  const CanonicalProblem& form_;
  const Tiling& tiling_;
  const Layout& layout_;
  const ProductCall& call_;
  const Index matrices_;
  const Widths widths_;
  const bool stages_dense_;
  const Team team_;
  const bool zero_fill_;
  const PackTime packing_;
  const bool streams_;
  const Workspace workspace_;
  Index first_matrix_ = 0;
};

}  // namespace tilemul::cpu
