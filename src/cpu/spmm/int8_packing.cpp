#include "cpu/spmm/int8_packing.hpp"

#include <cstring>

#include "cpu/int8_limits.hpp"
#include "support/numbers.hpp"

namespace tilemul::cpu {
namespace {

// Calls body(position in the stored block, position in the packed one, bytes) for all elements.
template <class Body>
void for_each_run(const CanonicalProblem& form, Index input, const Body& body) {
  const auto [rows, cols] = form.block;
  const Index units = units_of_block(cols);
  const Index first_term = input * cols % kTermsInUnit;
  const bool by_units = !form.by_columns && cols % kTermsInUnit == 0;
  for (Index top = 0; top < rows; top += int8_strip_rows(rows - top)) {
    const Index height = int8_strip_rows(rows - top);
    for (Index col = 0; col < cols; col += by_units ? kTermsInUnit : 1) {
      const Index term = first_term + col;
      const Index first = (top * units + term / kTermsInUnit * height) * kTermsInUnit;
      for (Index i = 0; i < height; ++i) {
        const Index packed = first + i * kTermsInUnit + term % kTermsInUnit;
        if (by_units) {
          body((top + i) * cols + col, packed, kTermsInUnit);
        } else {
          body(form.by_columns ? col * rows + top + i : (top + i) * cols + col, packed, 1);
        }
      }
    }
  }
}

}  // namespace

void pack_int8_block(const CanonicalProblem& form, Index input, const std::byte* stored,
                     std::byte* packed) {
  if (form.block.cols % kTermsInUnit != 0)
    std::memset(packed, 0, form.block.rows * units_of_block(form.block.cols) * kTermsInUnit);
  for_each_run(form, input, [&](Index from, Index to, std::size_t bytes) {
    std::memcpy(packed + to, stored + from, bytes);
  });
}

void unpack_int8_block(const CanonicalProblem& form, Index input, const std::byte* packed,
                       std::byte* stored) {
  for_each_run(form, input, [&](Index to, Index from, std::size_t bytes) {
    std::memcpy(stored + to, packed + from, bytes);
  });
}

OperandQuantizer::OperandQuantizer(const CanonicalProblem& form, const Tiling& tiling,
                                   const Primitives& primitives, Index panel_cols)
    : arithmetic_(tiling.kernel->arithmetic),
      primitives_(primitives),
      for_slabs_(tiling.fills_slabs()),
      terms_(form.shape.cols),
      span_cols_(tiling.chunk_cols),
      span_terms_(span_cols_ * form.block.cols),
      pitch_(round_up(span_terms_, kSlabTerms)),
      spans_(ceil_div(panel_cols, span_cols_)),
      // The last block may read one unit past its span, with weights of zero.
      scales_row_(spans_ * span_terms_ / kTermsInUnit + 1) {}

Index OperandQuantizer::scratch_bytes() const {
  return kTokensTogether * pitch_ * (1 + Index{sizeof(float)});
}

void OperandQuantizer::pack(const ConstMatrixRef& dense, Index width, const float* factors,
                            std::span<const BlockSpan> inputs, Index origin, const MatrixRef& panel,
                            std::byte* scratch) const {
  // Takes a few tokens at a time through all spans, since the hardware prefetches along a token.
  for (Index token = 0; token < width; token += kTokensTogether) {
    const Index tokens = std::min(kTokensTogether, width - token);
    Index span = 0;
    for (const BlockSpan run : inputs) {
      span = std::max(span, run.first / span_cols_);
      for (; span * span_cols_ < Index{run.first} + run.count; ++span) {
        const Index term = span * span_terms_;
        const Index own = span - origin / span_cols_;
        const Shape extent{std::min(span_terms_, terms_ - term), tokens};
        const ConstMatrixRef floats = as_floats(
            dense.at(term, token), extent, factors == nullptr ? nullptr : factors + term, scratch);
        if (for_slabs_) {
          pack_for_slabs(
              floats, extent,
              panel.data + token / kTokensTogether * group_bytes() + own * bytes_of_span(pitch_));
        } else {
          pack_across_lanes(floats, extent, panel.at(own * span_terms_ / kTermsInUnit, token),
                            panel.at(scales_row_ + 2 * own, token), scratch);
        }
      }
    }
  }
}

ConstMatrixRef OperandQuantizer::as_floats(const ConstMatrixRef& dense, Shape extent,
                                           const float* factors, std::byte* scratch) const {
  if (dense.dtype == DType::float32 && dense.row_stride == 1 && factors == nullptr) return dense;
  const auto [terms, tokens] = extent;
  const MatrixRef copy{scratch + kTokensTogether * pitch_, DType::float32, 1, pitch_};
  primitives_.copy(dense, copy, terms, tokens);
  if (factors != nullptr) {
    primitives_.apply_epilogue({.sums = {copy.data, pitch_},
                                .factors = {reinterpret_cast<const std::byte*>(factors)},
                                .out = copy.data,
                                .out_stride = pitch_,
                                .rows = tokens,
                                .cols = terms});
  }
  return copy.as_const();
}

void OperandQuantizer::pack_for_slabs(const ConstMatrixRef& floats, Shape extent,
                                      std::byte* to) const {
  auto* scales = reinterpret_cast<float*>(to + kTokensTogether * pitch_);
  auto* zeros = reinterpret_cast<std::int32_t*>(scales + kTokensTogether);
  arithmetic_.quantize({reinterpret_cast<const float*>(floats.data), floats.col_stride, extent.cols,
                        extent.rows, to, pitch_, scales, zeros});
  for (std::int32_t& zero : std::span(zeros, kTokensTogether)) zero = -zero;
}

void OperandQuantizer::pack_across_lanes(const ConstMatrixRef& floats, Shape extent,
                                         const MatrixRef& units, const MatrixRef& scales,
                                         std::byte* scratch) const {
  const auto [terms, tokens] = extent;
  std::array<float, kTokensTogether> steps;
  std::array<std::int32_t, kTokensTogether> zeros;
  arithmetic_.quantize({reinterpret_cast<const float*>(floats.data), floats.col_stride, tokens,
                        terms, scratch, pitch_, steps.data(), zeros.data()});
  if (scales.row_stride == 1) {
    for (Index i = 0; i < tokens; ++i) {
      std::memcpy(scales.at(0, i).data, &steps[i], sizeof(float));
      std::memcpy(scales.at(1, i).data, &zeros[i], sizeof(float));
    }
  } else {
    // Unused lanes are written too, since stale bytes could be subnormal, which slows some CPUs.
    const Index bytes = round_up(tokens * Index{sizeof(float)}, primitives_.vector_bytes);
    std::memcpy(scales.data, steps.data(), bytes);
    std::memcpy(scales.at(1, 0).data, zeros.data(), bytes);
  }
  // Units are copied as floats, which keeps their bits.
  primitives_.copy({scratch, DType::float32, 1, pitch_ / kTermsInUnit}, units,
                   ceil_div(terms, kTermsInUnit), tokens);
}

}  // namespace tilemul::cpu
