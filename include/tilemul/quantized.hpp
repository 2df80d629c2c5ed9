#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tilemul/block_matrix.hpp"

namespace tilemul {

/// A pattern with int8 values, and a scale for each row: a cheap handle to immutable data on the
/// host. An element is its value times its row's scale.
///
/// A product quantises its dense operand as it goes, with a scale for each token and *span* of the
/// summed axis. A span has about 64 to 256 terms, the more the sparser the pattern is.
class QuantizedMatrix {
 public:
  /// `values` is row-major [num_blocks, block rows, block cols], and `scales` [(G,) rows]. Absent
  /// elements and padding become zero. A scale must be finite.
  QuantizedMatrix(Pattern pattern, std::vector<std::int8_t> values, std::vector<float> scales);

  /// Rounds each stored row to nearest, so that its largest element becomes ±127. A NaN, an
  /// infinity or a batch of values is an error.
  static QuantizedMatrix from(const BlockMatrix& matrix);

  /// The rows of all, one below the other, so that layers which read the same input quantise and
  /// pack it once. All have one block and width, no groups, and but for the last no ragged row.
  static QuantizedMatrix concatenate(std::span<const QuantizedMatrix> parts);

  [[nodiscard]] const Pattern& pattern() const;
  [[nodiscard]] std::span<const std::int8_t> values() const;
  [[nodiscard]] std::span<const float> scales() const;
  [[nodiscard]] bool is_transposed() const { return transposed_; }
  /// The pattern's shape, swapped if the matrix is transposed.
  [[nodiscard]] Shape shape() const;

  /// The transpose, as a flag on the same data.
  [[nodiscard]] QuantizedMatrix transposed() const;
  [[nodiscard]] BlockMatrix dequantize(DType dtype = DType::float32) const;

 private:
  struct Data;

  std::shared_ptr<const Data> data_;
  bool transposed_ = false;
};

}  // namespace tilemul
