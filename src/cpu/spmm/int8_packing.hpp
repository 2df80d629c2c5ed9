#pragma once

// Brings both factors of an int8 product to its kernels, as cpu/int8_limits.hpp lays them out.

#include "cpu/primitives.hpp"
#include "cpu/spmm/layout.hpp"

namespace tilemul::cpu {

/// Between a stored block and a packed one, which are in the block column `input`.
void pack_int8_block(const CanonicalProblem& form, Index input, const std::byte* stored,
                     std::byte* packed);
void unpack_int8_block(const CanonicalProblem& form, Index input, const std::byte* packed,
                       std::byte* stored);

/// Quantises an operand into a panel, which has its rows of units and then two rows for each span:
/// its scales and its zeros. A panel that is used by column has all of that for one column after
/// the other. One for slabs lies as cpu/slab_limits.hpp says.
class OperandQuantizer {
 public:
  /// A panel holds `panel_cols` block columns.
  OperandQuantizer(const CanonicalProblem& form, const Tiling& tiling, const Primitives& primitives,
                   Index panel_cols);

  [[nodiscard]] Index panel_rows() const { return scales_row_ + 2 * spans_; }
  /// What a group of tokens takes in a panel for slabs.
  [[nodiscard]] Index group_bytes() const {
    return std::max<Index>(spans_, 1) * bytes_of_span(pitch_);
  }
  /// That of the scales of a block column, counted from the top of the panel.
  [[nodiscard]] Index scales_row(Index input) const { return scales_row_ + input / span_cols_ * 2; }
  [[nodiscard]] Index scratch_bytes() const;

  /// The spans that hold `inputs`, for a panel whose top is the block column `origin`. `factors`,
  /// unless null, has one for each row of `dense`.
  void pack(const ConstMatrixRef& dense, Index width, const float* factors,
            std::span<const BlockSpan> inputs, Index origin, const MatrixRef& panel,
            std::byte* scratch) const;

 private:
  /// The span itself if the kernel can read it, or else a copy in `scratch`.
  [[nodiscard]] ConstMatrixRef as_floats(const ConstMatrixRef& dense, Shape extent,
                                         const float* factors, std::byte* scratch) const;
  void pack_across_lanes(const ConstMatrixRef& floats, Shape extent, const MatrixRef& units,
                         const MatrixRef& scales, std::byte* scratch) const;
  void pack_for_slabs(const ConstMatrixRef& floats, Shape extent, std::byte* to) const;

  const Arithmetic& arithmetic_;
  const Primitives& primitives_;
  bool for_slabs_;
  Index terms_;
  Index span_cols_;
  Index span_terms_;
  /// Between the tokens of a span, in elements.
  Index pitch_;
  Index spans_;
  Index scales_row_;
};

}  // namespace tilemul::cpu
