#pragma once

#include <memory>

#include "tilemul/array.hpp"
#include "tilemul/entries.hpp"
#include "tilemul/pattern.hpp"

namespace tilemul {

/// A pattern and its values, [..., num_blocks, block rows, block cols] with any strides.
///
/// Every block is stored whole. Absent elements, and the padding of edge blocks, are ignored on
/// input and zero on output.
/// Conversions need values on the host.
class BlockMatrix {
 public:
  /// Borrows `values`, which must outlive the matrix.
  BlockMatrix(Pattern pattern, const ConstView& values);
  /// Shares `values`.
  BlockMatrix(Pattern pattern, const Array& values);

  /// Stores each block of `dense`, [rows, cols] or [G, rows, cols], that holds anything but zeros.
  static BlockMatrix from_dense(const ConstView& dense, Shape block);
  /// Sums repeats in double precision. A finite sum that `dtype` cannot hold is an error, and so
  /// is a real `dtype` for complex entries.
  static BlockMatrix from_entries(const Entries& entries, Shape block, DType dtype = DType::float64,
                                  Cover cover = Cover::whole);
  static BlockMatrix ones(const Pattern& pattern, DType dtype = DType::float64);

  [[nodiscard]] const Pattern& pattern() const { return pattern_; }
  [[nodiscard]] const ConstView& values() const { return values_; }
  [[nodiscard]] DType dtype() const { return values_.dtype; }
  [[nodiscard]] bool is_transposed() const { return transposed_; }
  /// The pattern's shape, swapped if the matrix is transposed.
  [[nodiscard]] Shape shape() const;

  /// Whether the values of absent elements are known to be zero, which spares each product a look
  /// at them. They are in the copies that conversions make, since nothing can write to those.
  [[nodiscard]] bool has_zero_fill() const { return has_zero_fill_; }
  /// The same matrix, with the caller's promise that they are zero and stay so.
  [[nodiscard]] BlockMatrix assume_zero_fill() const;

  /// The transpose, as a flag on the same pattern and values.
  [[nodiscard]] BlockMatrix transposed() const;
  /// A copy. A complex matrix cannot become real.
  [[nodiscard]] BlockMatrix astype(DType dtype) const;
  /// A copy on another pattern of the same shape and block. New elements are zero.
  [[nodiscard]] BlockMatrix with_pattern(const Pattern& pattern) const;

  /// [..., (G,) rows, cols]
  [[nodiscard]] Array to_dense() const;
  /// [..., (G,) the shorter side]
  [[nodiscard]] Array diagonal() const;
  /// Every element of the pattern, for a matrix without groups or batches.
  [[nodiscard]] Entries to_entries() const;

 private:
  Pattern pattern_;
  ConstView values_;
  std::shared_ptr<void> owner_;
  bool transposed_ = false;
  bool has_zero_fill_ = false;
};

}  // namespace tilemul
