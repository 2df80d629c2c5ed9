#pragma once

// Packs both factors of an int8 product into the layout of cpu/int8_limits.hpp.

#include "cpu/primitives.hpp"
#include "cpu/spmm/layout.hpp"

namespace tilemul::cpu {

/// These convert a block of the block column `input` between its stored and its packed layout.
void pack_int8_block(const CanonicalProblem& form, Index input, const std::byte* stored,
                     std::byte* packed);
void unpack_int8_block(const CanonicalProblem& form, Index input, const std::byte* packed,
                       std::byte* stored);

/// Quantises a dense operand into a panel. The panel has its rows of units first, and then two rows
/// for each span: the scales and the zeros. For kernels that take one column at a time, the same
/// panel is stored column by column. For slabs, see cpu/slab_limits.hpp.
class OperandQuantizer {
 public:
  /// A panel holds `panel_cols` block columns.
  OperandQuantizer(const CanonicalProblem& form, const Tiling& tiling, const Primitives& primitives,
                   Index panel_cols);

  [[nodiscard]] Index panel_rows() const { return scales_row_ + 2 * spans_; }
  /// The size of one group of tokens in a panel for slabs.
  [[nodiscard]] Index group_bytes() const {
    return std::max<Index>(spans_, 1) * bytes_of_span(pitch_);
  }
  /// The row that holds the scales of block column `input`, which counts from the top of the panel.
  [[nodiscard]] Index scales_row(Index input) const { return scales_row_ + input / span_cols_ * 2; }
  [[nodiscard]] Index scratch_bytes() const;

  /// Quantises the spans that hold `inputs` into a panel that starts at block column `origin`.
  /// Unless `factors` is null, each row of `dense` is first multiplied by its factor.
  void pack(const ConstMatrixRef& dense, Index width, const float* factors,
            std::span<const BlockSpan> inputs, Index origin, const MatrixRef& panel,
            std::byte* scratch) const;

 private:
  /// Returns the span itself if the quantiser can read it in place, or else a copy in `scratch`.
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
  /// The stride between the tokens of a span, in elements.
  Index pitch_;
  Index spans_;
  Index scales_row_;
};

}  // namespace tilemul::cpu
