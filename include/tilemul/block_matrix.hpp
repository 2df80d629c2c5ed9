#pragma once

#include <memory>

#include "tilemul/array.hpp"
#include "tilemul/entries.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

/// A block-sparse matrix: a pattern and its values. The values are
/// [..., num_blocks, block rows, block cols], with any strides. Leading axes make a *batch* of
/// matrices on the same pattern.
///
/// Every block is stored whole. The values of absent elements, and the padding where a block
/// overhangs the matrix's edge, are ignored on input and zero on output.
///
/// Conversions need the values to be on the host.
class BlockMatrix {
 public:
  /// Borrows `values`, which must outlive the matrix.
  BlockMatrix(Pattern pattern, const ConstView& values);
  /// Shares the ownership of `values`, without copying them.
  BlockMatrix(Pattern pattern, const Array& values);

  /// Copies each block of `dense` that has a non-zero element. `dense` is [rows, cols], or
  /// [G, rows, cols] for G groups.
  static BlockMatrix from_dense(const ConstView& dense, Shape block);
  /// Builds a matrix from a list of entries. Repeated entries are summed in double precision. It is
  /// an error if a finite sum is too large for `dtype`, or if the entries are complex and `dtype`
  /// is real.
  static BlockMatrix from_entries(const Entries& entries, Shape block, DType dtype = DType::float64,
                                  Cover cover = Cover::whole);
  /// A matrix that is 1 at every element of `pattern`.
  static BlockMatrix ones(const Pattern& pattern, DType dtype = DType::float64);

  /// The pattern and the values as they are stored, even if the matrix is transposed.
  [[nodiscard]] const Pattern& pattern() const { return pattern_; }
  [[nodiscard]] const ConstView& values() const { return values_; }
  /// The type of the values.
  [[nodiscard]] DType dtype() const { return values_.dtype; }
  /// Whether the matrix is the transpose of what is stored.
  [[nodiscard]] bool is_transposed() const { return transposed_; }
  /// The pattern's shape, swapped if the matrix is transposed.
  [[nodiscard]] Shape shape() const;

  /// Whether the values of absent elements are known to be zero, so that products need not check
  /// them. It is true for the copies that conversions make, since nothing can write to those.
  [[nodiscard]] bool has_zero_fill() const { return has_zero_fill_; }
  /// The same matrix with has_zero_fill() set. The caller promises that the values of absent
  /// elements are zero, and will stay zero.
  [[nodiscard]] BlockMatrix assume_zero_fill() const;

  /// The transpose. It shares the pattern and the values, and only flips is_transposed().
  [[nodiscard]] BlockMatrix transposed() const;
  /// A copy in another type. Converting a complex matrix to a real type is an error.
  [[nodiscard]] BlockMatrix astype(DType dtype) const;
  /// A copy on another pattern with the same shape, block and groups. Elements that `pattern` lacks
  /// are dropped, and those that it adds are zero.
  [[nodiscard]] BlockMatrix with_pattern(const Pattern& pattern) const;

  /// A dense copy, [..., (G,) rows, cols]. The axis G is there only if the pattern has groups.
  [[nodiscard]] Array to_dense() const;
  /// The main diagonal, [..., (G,) min(rows, cols)].
  [[nodiscard]] Array diagonal() const;
  /// Lists every element of the pattern with its value. The matrix must have no groups and no
  /// batch.
  [[nodiscard]] Entries to_entries() const;

 private:
  Pattern pattern_;
  ConstView values_;
  std::shared_ptr<void> owner_;
  bool transposed_ = false;
  bool has_zero_fill_ = false;
};

}  // namespace tilemul
