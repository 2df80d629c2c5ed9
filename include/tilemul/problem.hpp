#pragma once

#include <optional>
#include <string>
#include <string_view>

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
  DType dtype = DType::float32;
  /// Whether the sparse operand enters as its transpose. Not for the sampled product.
  bool transpose = false;
  /// By default `dtype`.
  std::optional<DType> out_dtype{};
  /// How partial sums are stored: as the sum's type (the default), or as a half input's own.
  std::optional<DType> partial_dtype{};
  /// Only for the sampled product.
  Keep keep = Keep::all;

  friend bool operator==(const Problem&, const Problem&) = default;
};

/// How the work is cut.
struct PlanOptions {
  /// "auto" or "rows".
  std::string method = "auto";
  /// Pieces of the free dimension start at multiples of this.
  Index grain = 16;
  /// How many tasks a tile gets where more than one costs nothing; idle threads take them over.
  int tasks_per_tile = 2;

  friend bool operator==(const PlanOptions&, const PlanOptions&) = default;
};

}  // namespace tilemul
