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

/// A problem, scheduled for a target and ready to run: a cheap handle to immutable data, safe to
/// run from several threads and after fork. It gives the same bits on every run.
///
/// Dense operands are [..., (G,) rows, cols] or vectors, with any strides; leading axes broadcast.
/// An output may overlap neither an input nor itself. A CUDA plan takes operands on one device, and
/// returns once its work is queued.
class Plan {
 public:
  explicit Plan(const Problem& problem, const Target& target = Target::cpu(),
                const PlanOptions& options = {});
  /// Runs a schedule of the caller's, after validating it.
  static Plan from_schedule(const Problem& problem, const Target& target, Schedule schedule);
  /// The same schedule for Pattern::triangle(), as a sampled product with `keep` leaves a matrix.
  [[nodiscard]] Plan triangle(Keep keep) const;

  /// A saved plan keeps its schedule, and takes the instruction set of the machine that loads it
  /// unless its target insisted on one. Loading validates it; a damaged one is a FileError.
  static Plan load(const std::filesystem::path& path);
  static Plan from_bytes(std::string_view bytes, std::string_view source = "the saved plan");
  /// The file appears whole or not at all. Equal plans give equal bytes.
  void save(const std::filesystem::path& path) const;
  [[nodiscard]] std::string to_bytes() const;

  /// With its optional types filled in.
  [[nodiscard]] const Problem& problem() const;
  [[nodiscard]] const Target& target() const;
  [[nodiscard]] const Schedule& schedule() const;
  [[nodiscard]] double planning_seconds() const;
  /// The method that made the schedule, never "auto"; "custom" for the caller's own.
  [[nodiscard]] const std::string& method() const;
  /// Computed on each call. A ShapeError if millions of the pattern's rows or columns are empty.
  [[nodiscard]] Report report() const;
  /// One operand's part of Schedule::homes. Where the schedule has none, an output is at home with
  /// its writer, and an input with one of its readers.
  [[nodiscard]] std::vector<int> homes(Operand operand) const;
  /// The memory that the plan keeps alive, its pattern included.
  [[nodiscard]] std::size_t memory_bytes() const;
  /// Enough for any strides and any batch at this size. With `sum_batch`, the size is the inner
  /// dimension times the number of matrices summed.
  [[nodiscard]] std::size_t workspace_bytes(Index size) const;

  /// The shape that `out` must have in a product of `sparse` with a dense operand.
  [[nodiscard]] Dims result_shape(const BlockMatrix& sparse, const Dims& dense) const;
  [[nodiscard]] Dims result_shape(const QuantizedMatrix& sparse, const Dims& dense) const;

  /// sparse_dense. A plan with `transpose` takes the matrix as it is stored, and transposes it.
  void run(const BlockMatrix& lhs, const ConstView& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;
  /// dense_sparse.
  void run(const ConstView& lhs, const BlockMatrix& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;
  /// The same two for a plan of int8.
  void run(const QuantizedMatrix& lhs, const ConstView& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;
  void run(const ConstView& lhs, const QuantizedMatrix& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;
  /// sampled. `out` is the values of the result, [..., num_blocks, block rows, block cols].
  void run(const ConstView& lhs, const ConstView& rhs, const View& out,
           const Epilogue& epilogue = {}, const Context& context = {}) const;

  /// Packs a copy of the values in the order in which the kernels read them. A CUDA plan uploads
  /// values that are on the host, and waits for the copy.
  [[nodiscard]] BoundProduct bind(const BlockMatrix& sparse, const Context& context = {}) const;
  [[nodiscard]] BoundProduct bind(const QuantizedMatrix& sparse) const;

 private:
  friend class BoundProduct;
  struct Data;
  explicit Plan(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

/// A plan with its sparse operand: the fastest way to repeat a product. It owns all that it needs.
class BoundProduct {
 public:
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] std::size_t workspace_bytes(Index size) const {
    return plan_.workspace_bytes(size);
  }
  [[nodiscard]] Dims result_shape(const Dims& dense) const;
  /// A copy of the matrix as it was bound, transposed if the plan transposes it. On a GPU it
  /// shares the bound values. One of int8 is dequantised.
  [[nodiscard]] BlockMatrix matrix() const;
  /// The same for a plan of int8, as it was.
  [[nodiscard]] QuantizedMatrix quantized() const;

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
