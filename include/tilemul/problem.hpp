#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tilemul/partition.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

/// The three products, of a sparse matrix S and dense matrices D, A and B. The pattern fixes two of
/// a product's dimensions, and the third is called its *free dimension*.
enum class Op : std::uint8_t {
  sparse_dense,  ///< S·D; the free dimension is the columns of D
  dense_sparse,  ///< D·S; the free dimension is the rows of D
  sampled,       ///< A·B on the pattern; the free dimension is the inner one
};

/// Convert an Op to its name, and back. An unknown name is an error.
std::string_view name(Op op);
Op parse_op(std::string_view text);

/// The product that a plan computes.
struct Problem {
  Op op = Op::sparse_dense;
  /// The pattern of the sparse operand, or of a sampled product's result.
  Pattern pattern;
  /// The free dimension that the plan is tuned for. The plan is correct at any other size too.
  Index size = 512;
  /// The type of the operands. With int8, the sparse operand is a QuantizedMatrix, and the dense
  /// one may have any float type.
  DType dtype = DType::float32;
  /// Whether the product uses the transpose of the sparse operand. Not for the sampled product.
  bool transpose = false;
  /// The type of the output. By default `dtype`, or float32 if that is int8.
  std::optional<DType> out_dtype{};
  /// The type in which partial sums are stored. The default is sum_type(dtype). For float16 and
  /// bfloat16 it may also be `dtype` itself.
  std::optional<DType> partial_dtype{};
  /// The triangle of the result to compute. Only for the sampled product.
  Keep keep = Keep::all;

  friend bool operator==(const Problem&, const Problem&) = default;
};

/// How a plan for S·D or D·S on a CPU chooses among the ways to run.
enum class Effort : std::uint8_t {
  estimate,  ///< by the cost model: quick, and the same plan every time
  measure,   ///< by timing them on scratch operands of the planned size
};

/// Convert an Effort to its name, and back. An unknown name is an error.
std::string_view name(Effort effort);
Effort parse_effort(std::string_view text);

/// How the planner divides the work among the target's tiles. Where a comment starts with the names
/// of methods, the other methods ignore that option.
struct PlanOptions {
  /// "auto", or one of method_names(). On a CPU or a GPU "auto" is "rows"; on a model target it is
  /// the method with the lowest estimate among those that fit.
  std::string method = "auto";
  /// The free dimension is cut into *pieces*, which start at multiples of this.
  Index grain = 16;
  /// rows, block, block-naive: how many tasks to aim at for each tile.
  int tasks_per_tile = 2;
  /// The number of slices of the work, which run one after another to save memory. By default the
  /// fewest that fit.
  std::optional<int> passes{};
  /// strip, stripv0, block, and rows on a GPU: the partitioner that groups the work, and its seed.
  /// A measured plan uses them too, when it tries regrouping the rows.
  Partitioner partitioner{};
  std::uint64_t seed = 0;
  /// block: what to balance among the tiles, from 0 for only work to 1 for only memory.
  double memory_cycle_ratio = 0.2;
  /// static: the share of a tile's memory that copies and partial sums may take.
  double memory_share = 0.6;
  /// static: the number of bands of columns. rows, on a GPU: the number of bands of block rows,
  /// each of which goes to one thread block. By default the method searches for it.
  std::optional<int> bands{};
  /// static: the number of pieces of the free dimension. By default the method searches for it.
  std::optional<int> size_split{};
  /// static: whether nearly empty rows and columns move to the end.
  bool permute = true;
  /// Whether to estimate or to measure. A saved plan keeps the choices that were measured.
  Effort effort = Effort::estimate;

  friend bool operator==(const PlanOptions&, const PlanOptions&) = default;
};

/// The names of the methods: "rows", "strip", "stripv0", "block", "block-naive", "block-group2" and
/// "static".
std::vector<std::string_view> method_names();

/// Partitions the block rows, so that the parts hold about equally many blocks and share few block
/// columns. Returns the part of each block row, group after group.
std::vector<int> partition_rows(const Pattern& pattern, const PartitionOptions& options,
                                const Partitioner& partitioner = {});

}  // namespace tilemul
