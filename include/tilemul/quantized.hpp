#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tilemul/block_matrix.hpp"

namespace tilemul {

/// A block-sparse matrix with int8 values and a scale for each row. An element is its value times
/// its row's scale. It is a cheap handle to immutable data on the host.
///
/// A product quantises its dense operand as it goes. It cuts the summed axis into *spans*, and
/// gives each span of each token its own scale. A span has about 64 to 256 terms, and is longer in
/// a sparser pattern.
class QuantizedMatrix {
 public:
  /// `values` is row-major [num_blocks, block rows, block cols], and `scales` is [(G,) rows]. Every
  /// scale must be finite. The values of absent elements and of padding are set to zero.
  QuantizedMatrix(Pattern pattern, std::vector<std::int8_t> values, std::vector<float> scales);

  /// Quantises a matrix. Each stored row is scaled so that its largest element becomes ±127, and is
  /// rounded to nearest. A NaN, an infinity or a batch of values is an error.
  static QuantizedMatrix from(const BlockMatrix& matrix);

  /// Stacks matrices one below the other, so that layers which read the same input quantise and
  /// pack it only once. All must have the same block and width, no groups and no transposition. In
  /// all but the last, the number of rows must be a multiple of the block's.
  static QuantizedMatrix concatenate(std::span<const QuantizedMatrix> parts);

  /// The pattern, the values and the scales as they are stored, even if the matrix is transposed.
  [[nodiscard]] const Pattern& pattern() const;
  [[nodiscard]] std::span<const std::int8_t> values() const;
  [[nodiscard]] std::span<const float> scales() const;
  /// Whether the matrix is the transpose of what is stored.
  [[nodiscard]] bool is_transposed() const { return transposed_; }
  /// The pattern's shape, swapped if the matrix is transposed.
  [[nodiscard]] Shape shape() const;

  /// The transpose. It shares the data, and only flips is_transposed().
  [[nodiscard]] QuantizedMatrix transposed() const;
  /// A copy in floats: each value times its row's scale.
  [[nodiscard]] BlockMatrix dequantize(DType dtype = DType::float32) const;

 private:
  struct Data;

  std::shared_ptr<const Data> data_;
  bool transposed_ = false;
};

}  // namespace tilemul
