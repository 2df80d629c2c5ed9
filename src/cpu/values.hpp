#pragma once

#include "cpu/layout.hpp"
#include "cpu/machine.hpp"

namespace tilemul::cpu {

/// Brings a matrix's values to the kernels of a product. Packed blocks keep their stored
/// orientation and lie in the order of use, so live values and bound ones give the same bits.
class ValueFeed {
 public:
  ValueFeed(const Frame& frame, const Tiling& tiling, const KernelChoice& choice);

  /// The type of packed values.
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Index block_bytes() const { return stored_.area() * size_of(dtype_); }

  /// Blocks of `values`, `stride` elements apart, with the layout's `blocks` of them going to `to`.
  void pack(const ConstTile& values, Index stride, const Layout& layout, const Step& step,
            std::byte* to) const;

  void unpack(const std::byte* packed, const Tile& block) const;

  /// Whether the kernels can read these live values where they lie.
  [[nodiscard]] bool is_readable(const ConstTile& values, Index stride, bool in_order) const;

  /// Points the job at the step's packed values.
  void use_packed(ProductJob& job, const std::byte* packed) const;

  /// Points the job at live values: where they lie if possible, or else packed into `scratch`.
  void use_live(ProductJob& job, const ConstTile& values, Index stride, const Layout& layout,
                const Step& step, std::byte* scratch) const;

 private:
  [[nodiscard]] bool is_contiguous(const ConstTile& block) const;
  void set_strides(ProductJob& job, const ConstTile& block, Index stride) const;

  Frame frame_;
  KernelChoice choice_;
  Shape stored_;
  DType dtype_;
  bool vector_path_;
  bool pairs_;
  /// Whether packing transposes blocks after all, since matrix registers load them by rows.
  bool turns_;
  /// Whether the last pair of an edge block is half padding, which must then be cleared.
  bool split_pair_;
};

}  // namespace tilemul::cpu
