#pragma once

#include "cpu/int8_limits.hpp"
#include "cpu/primitives.hpp"
#include "cpu/spmm/layout.hpp"

namespace tilemul::cpu {

/// Whether the elements of a block follow each other, row after row.
inline bool is_contiguous(const ConstMatrixRef& block, Shape sides) {
  return (sides.cols == 1 || block.col_stride == 1) &&
         (sides.rows == 1 || block.row_stride == sides.cols);
}

/// Supplies a matrix's values to a product's kernel, packing them where necessary. Packed blocks
/// keep their stored orientation and lie in the order of use, so live values and bound ones give
/// the same bits.
class WeightPacker {
 public:
  WeightPacker(const CanonicalProblem& form, const SpmmKernel& kernel, const Primitives& primitives,
               Masks masks);

  /// The type of packed values.
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Index block_bytes() const {
    return dtype_ == DType::int8
               ? form_.block.rows * units_of_block(form_.block.cols) * kTermsInUnit
               : stored_.area() * size_of(dtype_);
  }
  [[nodiscard]] const Masks& masks() const { return masks_; }
  /// Where an element lies in a packed block.
  [[nodiscard]] Index offset_of(Shape element) const;

  /// Copies the step's blocks of `values`, which lie `stride` elements apart, to `to`. It zeroes
  /// absent elements, unless `zero_fill` says that they are zero already.
  void pack(const ConstMatrixRef& values, Index stride, const Layout& layout, const Step& step,
            bool zero_fill, std::byte* to) const;

  void unpack(const std::byte* packed, const MatrixRef& block) const;

  /// Whether the kernels can read these live values where they lie.
  [[nodiscard]] bool is_readable(const ConstMatrixRef& values, Index stride, const Layout& layout,
                                 bool in_order) const;

  /// Points the arguments at the step's packed values.
  void use_packed(SpmmArgs& args, const std::byte* packed) const;

  /// Points the arguments at live values. They are read in place if the kernel can do so and
  /// `zero_fill` says that absent elements are zero. Otherwise they are packed into `scratch`.
  void use_live(SpmmArgs& args, const ConstMatrixRef& values, Index stride, const Layout& layout,
                const Step& step, bool zero_fill, std::byte* scratch) const;

 private:
  void clear_absent(const MaskedBlocks& blocks, std::byte* packed) const;
  void set_strides(SpmmArgs& args, const ConstMatrixRef& block, Index stride) const;

  CanonicalProblem form_;
  const Primitives& primitives_;
  const SpmmKernel& kernel_;
  Masks masks_;
  Shape stored_;
  DType dtype_;

  bool pairs_;
  /// Whether packing transposes the blocks, as an exception, because AMX loads them by rows.
  bool turns_;
  /// Whether the last pair of an edge block is half padding, which must then be cleared.
  bool split_pair_;
};

}  // namespace tilemul::cpu
