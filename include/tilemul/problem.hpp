#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tilemul/partition.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

enum class Op : std::uint8_t {
  sparse_dense,  ///< S·D; the free dimension is the columns of D
  dense_sparse,  ///< D·S; the free dimension is the rows of D
  sampled,       ///< A·B on the pattern; the free dimension is the inner one
};

std::string_view name(Op op);
Op parse_op(std::string_view text);

/// What is computed.
struct Problem {
  Op op = Op::sparse_dense;
  Pattern pattern;
  /// The free dimension that the plan is tuned for. It is correct at any other.
  Index size = 512;
  /// With int8, the sparse operand is a QuantizedMatrix, and the dense one has any float type.
  DType dtype = DType::float32;
  /// Whether the sparse operand enters as its transpose. Not for the sampled product.
  bool transpose = false;
  /// By default `dtype`; for int8, float32.
  std::optional<DType> out_dtype{};
  /// How partial sums are stored: as the sum's type (the default), or as a half input's own.
  std::optional<DType> partial_dtype{};
  /// Only for the sampled product.
  Keep keep = Keep::all;

  friend bool operator==(const Problem&, const Problem&) = default;
};

/// How a plan for S·D or D·S on a CPU chooses among the ways to run.
enum class Effort : std::uint8_t {
  estimate,  ///< by the cost model: quick, and the same plan every time
  measure,   ///< by timing them on scratch operands of the planned size
};

std::string_view name(Effort effort);
Effort parse_effort(std::string_view text);

/// How the work is cut. A method ignores the options of the others.
struct PlanOptions {
  /// "auto", or one of method_names(). On a CPU or a GPU "auto" is "rows"; on a model target it is
  /// the method with the lowest estimate among those that fit.
  std::string method = "auto";
  /// Pieces of the free dimension start at multiples of this.
  Index grain = 16;
  /// rows, block, block-naive: how many tasks to aim at for each tile.
  int tasks_per_tile = 2;
  /// Slices of the work that run one after another, in less memory. By default the fewest that fit.
  std::optional<int> passes{};
  /// strip, stripv0, block.
  Partitioner partitioner{};
  std::uint64_t seed = 0;
  /// block: from 0, which balances only work, to 1, which balances only memory.
  double memory_cycle_ratio = 0.2;
  /// static: the share of a tile's memory that copies and partials may take.
  double memory_share = 0.6;
  /// static: the numbers of column bands and of pieces. rows, on a GPU: the number of bands of
  /// block rows, each of which a thread block takes. By default all are searched for.
  std::optional<int> bands{};
  std::optional<int> size_split{};
  /// static: whether nearly empty rows and columns move to the end.
  bool permute = true;
  /// A saved plan keeps what was measured.
  Effort effort = Effort::estimate;

  friend bool operator==(const PlanOptions&, const PlanOptions&) = default;
};

/// "rows", "strip", "stripv0", "block", "block-naive", "block-group2" and "static".
std::vector<std::string_view> method_names();

/// The part of each block row, group after group, such that parts hold about as many blocks and
/// share few block columns.
std::vector<int> partition_rows(const Pattern& pattern, const PartitionOptions& options,
                                const Partitioner& partitioner = {});

}  // namespace tilemul
