#pragma once

// Arithmetic whose results are sparse, on the CPU's threads. No result depends on their number.
//
// A result's pattern follows from the operands' patterns alone: a sum that cancels stays stored.
// Operands may differ in block, orientation and type; the result has the type that holds both.
// Leading axes of the values broadcast.

#include <complex>
#include <memory>
#include <optional>
#include <vector>

#include "tilemul/block_matrix.hpp"

namespace tilemul {

/// On the union of the elements. Both have one shape and number of groups.
BlockMatrix add(const BlockMatrix& a, const BlockMatrix& b);
BlockMatrix subtract(const BlockMatrix& a, const BlockMatrix& b);
/// Element by element, on the intersection.
BlockMatrix multiply_elements(const BlockMatrix& a, const BlockMatrix& b);

/// On the same pattern, in `dtype`. The factor is first rounded to the type of that type's sums.
BlockMatrix scale(const BlockMatrix& matrix, std::complex<double> factor, DType dtype);
/// Each element times the one at its place in `factors`, which has the matrix's shape and the
/// result's type. With a stride of zero, this scales rows or columns.
BlockMatrix scale(const BlockMatrix& matrix, const ConstView& factors);
/// The result is real.
BlockMatrix absolute(const BlockMatrix& matrix);
BlockMatrix conjugate(const BlockMatrix& matrix);

/// The sum of each row, in float64 or complex128: [..., (G,) rows]. Those of the columns are the
/// transpose's.
Array row_sums(const BlockMatrix& matrix);
/// The elements (i, i + offset): [..., (G,) length].
Array diagonal(const BlockMatrix& matrix, Index offset);

/// The same matrix, stored as it reads: a copy if it is flagged as transposed.
BlockMatrix untransposed(const BlockMatrix& matrix);
/// The same elements in other blocks; or with Cover::whole, the blocks around them.
Pattern reblocked(const Pattern& pattern, Shape block, Cover cover = Cover::exact);
/// As BlockMatrix::with_pattern, but the pattern may have any block.
BlockMatrix on_pattern(const BlockMatrix& matrix, const Pattern& pattern);

/// Compressed sparse rows, each sorted.
struct CompressedRows {
  std::vector<Index> indptr;
  std::vector<std::int32_t> indices;
  Array values;
};

/// The elements in some of the stored rows of a matrix without groups or batches.
CompressedRows compressed_rows(const BlockMatrix& matrix, Range rows);

struct SparseProductOptions {
  /// Whether an operand is flagged as the transpose of its pattern.
  bool transpose_a = false;
  bool transpose_b = false;
  /// A result whose blocks and indices would take more is a ShapeError, before it is allocated. By
  /// default, the memory of the machine or of its container.
  std::optional<Index> max_bytes{};
  /// In which planning reckons that size. A run takes any type, and checks again.
  DType dtype = DType::float64;
};

/// The symbolic phase of sparse × sparse: a cheap handle to immutable data.
///
/// The result has the element (i, j) if some (i, k) and (k, j) exist, and only such pairs are
/// multiplied. Operands with groups are multiplied group by group, and one without serves all.
class SparseProduct {
 public:
  SparseProduct(const Pattern& a, const Pattern& b, const SparseProductOptions& options = {});

  /// Of the result.
  [[nodiscard]] const Pattern& pattern() const;
  /// The numeric phase, for matrices on the planned patterns.
  [[nodiscard]] BlockMatrix run(const BlockMatrix& a, const BlockMatrix& b) const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

/// Both phases.
BlockMatrix matmul(const BlockMatrix& a, const BlockMatrix& b);

}  // namespace tilemul
