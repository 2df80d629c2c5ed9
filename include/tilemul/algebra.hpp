#pragma once

// Arithmetic with sparse results. It runs on the CPU, and no result depends on the number of
// threads.
//
// A result's pattern follows from the operands' patterns alone, so an element whose terms cancel
// stays stored. Operands may differ in block, orientation and type, and the result gets a type that
// can hold both. The leading axes of the values broadcast.

#include <complex>
#include <memory>
#include <optional>
#include <vector>

#include "tilemul/block_matrix.hpp"

namespace tilemul {

/// a + b and a − b, on the union of the two patterns. The operands must have the same shape and the
/// same number of groups.
BlockMatrix add(const BlockMatrix& a, const BlockMatrix& b);
BlockMatrix subtract(const BlockMatrix& a, const BlockMatrix& b);
/// The element-wise product, on the intersection of the two patterns.
BlockMatrix multiply_elements(const BlockMatrix& a, const BlockMatrix& b);

/// The matrix times a number, converted to `dtype`. The factor is first rounded to sum_type(dtype).
BlockMatrix scale(const BlockMatrix& matrix, std::complex<double> factor, DType dtype);
/// Multiplies each element by the one at the same place in `factors`, a dense array of the matrix's
/// shape. The result has the type of `factors`. To scale whole rows or columns, give `factors` a
/// stride of zero.
BlockMatrix scale(const BlockMatrix& matrix, const ConstView& factors);
/// The absolute value of each element. The result is real, even for a complex matrix.
BlockMatrix absolute(const BlockMatrix& matrix);
/// The complex conjugate of each element.
BlockMatrix conjugate(const BlockMatrix& matrix);

/// The sum of each row, as [..., (G,) rows] in float64 or complex128. For the sums of the columns,
/// pass the transpose.
Array row_sums(const BlockMatrix& matrix);
/// The diagonal of elements (i, i + offset), as [..., (G,) length].
Array diagonal(const BlockMatrix& matrix, Index offset);

/// An equal matrix for which is_transposed() is false. A transposed matrix is copied into the new
/// layout, and any other is returned as it is.
BlockMatrix untransposed(const BlockMatrix& matrix);
/// The same elements, stored in blocks of another shape. With Cover::whole, the new blocks are
/// filled, so that all their elements exist.
Pattern reblocked(const Pattern& pattern, Shape block, Cover cover = Cover::exact);
/// Like BlockMatrix::with_pattern, except that `pattern` may have another block shape.
BlockMatrix on_pattern(const BlockMatrix& matrix, const Pattern& pattern);

/// A matrix in the compressed sparse row format, CSR. Each row's indices ascend.
struct CompressedRows {
  std::vector<Index> indptr;
  std::vector<std::int32_t> indices;
  Array values;
};

/// Converts a range of rows to CSR. `rows` counts the rows as they are stored, before any
/// transposition. The matrix must have no groups and no batch.
CompressedRows compressed_rows(const BlockMatrix& matrix, Range rows);

/// How a SparseProduct is planned.
struct SparseProductOptions {
  /// Whether each operand will be the transpose of its pattern, as is_transposed() tells.
  bool transpose_a = false;
  bool transpose_b = false;
  /// The most memory that the result's blocks and indices may take. A larger result is a
  /// ShapeError, raised before it is allocated. The default is all the memory of the machine or its
  /// container.
  std::optional<Index> max_bytes{};
  /// The type that planning assumes when it checks `max_bytes`. A run takes any type, and checks
  /// again.
  DType dtype = DType::float64;
};

/// A planned product of two sparse matrices. It finds the result's pattern once (the symbolic
/// phase), and can then multiply any values on the same patterns. It is a cheap handle to immutable
/// data.
///
/// The result has the element (i, j) if (i, k) and (k, j) both exist for some k, and only those
/// pairs are multiplied. Operands with groups are multiplied group by group. An operand without
/// groups is used for every group of the other.
class SparseProduct {
 public:
  /// Finds the pattern of a·b.
  SparseProduct(const Pattern& a, const Pattern& b, const SparseProductOptions& options = {});

  /// The pattern of the result.
  [[nodiscard]] const Pattern& pattern() const;
  /// Computes a·b (the numeric phase). Both matrices must lie on the planned patterns.
  [[nodiscard]] BlockMatrix run(const BlockMatrix& a, const BlockMatrix& b) const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

/// Sparse × sparse in one call: makes a SparseProduct, and runs it.
BlockMatrix matmul(const BlockMatrix& a, const BlockMatrix& b);

}  // namespace tilemul
