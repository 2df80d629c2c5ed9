#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>

#include "tilemul/block_matrix.hpp"
#include "tilemul/problem.hpp"
#include "tilemul/quantized.hpp"
#include "tilemul/report.hpp"
#include "tilemul/run.hpp"
#include "tilemul/schedule.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

class BoundProduct;

/// A product that is scheduled for a target and ready to run. It is a cheap handle to immutable
/// data, and is safe to run from several threads and after a fork. Every run on the same operands
/// gives the same bits.
///
/// Dense operands are [..., (G,) rows, cols] or vectors, with any strides, where G is the pattern's
/// number of groups, if it has any. Leading axes broadcast. An output may overlap neither an input
/// nor itself.
///
/// A CUDA plan takes operands that are all on one device, and returns once its work is queued.
class Plan {
 public:
  /// Plans `problem` for `target`.
  explicit Plan(const Problem& problem, const Target& target = Target::cpu(),
                const PlanOptions& options = {});
  /// Makes a plan from the caller's own schedule, after validating it.
  static Plan from_schedule(const Problem& problem, const Target& target, Schedule schedule);
  /// A plan with the same schedule, for Pattern::triangle(keep) of this plan's pattern. Use it to
  /// multiply the result of a sampled product that kept only that triangle.
  [[nodiscard]] Plan triangle(Keep keep) const;

  /// These two restore a saved plan, from a file or from memory. The plan keeps its schedule. It
  /// uses the instruction set of the machine that loads it, unless its target had `insists_on_isa`.
  /// Loading validates the plan, and a damaged one is a FileError.
  static Plan load(const std::filesystem::path& path);
  static Plan from_bytes(std::string_view bytes, std::string_view source = "the saved plan");
  /// These two save the plan. The file appears whole or not at all, and equal plans give equal
  /// bytes.
  void save(const std::filesystem::path& path) const;
  [[nodiscard]] std::string to_bytes() const;

  /// The problem that was planned, with its optional types filled in.
  [[nodiscard]] const Problem& problem() const;
  /// The target that the plan was made for.
  [[nodiscard]] const Target& target() const;
  /// Which tile computes which blocks.
  [[nodiscard]] const Schedule& schedule() const;
  /// How long it took to make the plan.
  [[nodiscard]] double planning_seconds() const;
  /// The method that made the schedule. It is never "auto", and is "custom" for the caller's own
  /// schedule.
  [[nodiscard]] const std::string& method() const;
  /// The plan's balance, memory and estimated time, computed anew on each call. Throws ShapeError
  /// if millions of the pattern's rows or columns are empty.
  [[nodiscard]] Report report() const;
  /// The tile that holds each block of one operand, in the order of Schedule::homes. If the
  /// schedule gives no homes, an output block belongs to the tile that writes it, and an input
  /// block to one of the tiles that read it.
  [[nodiscard]] std::vector<int> homes(Operand operand) const;
  /// The memory that the plan keeps alive, its pattern included.
  [[nodiscard]] std::size_t memory_bytes() const;
  /// The size of Context::workspace that is enough for a free dimension of `size`, with any strides
  /// and any batch. With `sum_batch`, pass the inner dimension times the number of matrices that
  /// are summed.
  [[nodiscard]] std::size_t workspace_bytes(Index size) const;

  /// The shape that `out` must have in a product of `sparse` with a dense operand.
  [[nodiscard]] Dims result_shape(const BlockMatrix& sparse, const Dims& dense) const;
  [[nodiscard]] Dims result_shape(const QuantizedMatrix& sparse, const Dims& dense) const;

  /// Runs Op::sparse_dense. If the problem has `transpose`, pass the matrix as it is stored: the
  /// plan transposes it.
  void run(const BlockMatrix& lhs, const ConstView& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;
  /// Runs Op::dense_sparse.
  void run(const ConstView& lhs, const BlockMatrix& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;
  /// The same two products, for a plan of type int8.
  void run(const QuantizedMatrix& lhs, const ConstView& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;
  void run(const ConstView& lhs, const QuantizedMatrix& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;
  /// Runs Op::sampled. `out` receives the result's values,
  /// [..., num_blocks, block rows, block cols].
  void run(const ConstView& lhs, const ConstView& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;

  /// Makes a bound product, which holds a copy of the values in the order in which the kernels read
  /// them. A CUDA plan uploads values that are on the host, and waits for that copy.
  [[nodiscard]] BoundProduct bind(const BlockMatrix& sparse, const Context& context = {}) const;
  [[nodiscard]] BoundProduct bind(const QuantizedMatrix& sparse) const;

 private:
  friend class BoundProduct;
  struct Data;
  explicit Plan(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

/// A plan together with a packed copy of its sparse operand: the fastest way to repeat a product.
/// It owns all that it needs, so it may outlive the plan and the matrix.
class BoundProduct {
 public:
  /// The plan whose bind() made this product.
  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// The same as Plan::workspace_bytes.
  [[nodiscard]] std::size_t workspace_bytes(Index size) const {
    return plan_.workspace_bytes(size);
  }
  /// The shape that `out` must have for a dense operand of this shape.
  [[nodiscard]] Dims result_shape(const Dims& dense) const;
  /// A copy of the matrix that was bound, transposed if the plan transposes it. An int8 matrix is
  /// dequantised. On a GPU, the result shares the bound values instead of copying them.
  [[nodiscard]] BlockMatrix matrix() const;
  /// Like matrix(), but leaves an int8 matrix in int8. Throws DTypeError for any other plan.
  [[nodiscard]] QuantizedMatrix quantized() const;

  /// Multiplies the bound matrix and `dense`, in the order that the plan's Op says.
  void run(const ConstView& dense, const View& out, const Epilogue& epilogue = {},
           const Context& context = {}) const;

 private:
  friend class Plan;
  BoundProduct(Plan plan, Array packed, std::span<const float> scales = {})
      : plan_(std::move(plan)), packed_(std::move(packed)), scales_(scales.begin(), scales.end()) {}

  Plan plan_;
  Array packed_;
  std::vector<float> scales_;
};

}  // namespace tilemul
