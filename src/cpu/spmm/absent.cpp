#include "cpu/spmm/absent.hpp"

#include <cmath>
#include <cstring>
#include <utility>

#include "matrix/scalar.hpp"

namespace tilemul::cpu {
namespace {

// Of either sign.
template <class Bits>
bool all_zero(const std::byte* values, std::span<const std::uint32_t> offsets) {
  Bits any = 0;
  for (const std::size_t offset : offsets) {
    Bits bits = 0;
    std::memcpy(&bits, values + offset * sizeof bits, sizeof bits);
    any |= bits;
  }
  return static_cast<Bits>(any << 1) == 0;
}

double element_of(const ConstMatrixRef& matrix) {
  return visit_dtype(matrix.dtype, [&]<class T>(T) -> double {
    return widen(*reinterpret_cast<const T*>(matrix.data));
  });
}

// Calls body(block row in the band, block column, number in the order of use) for each block.
template <class Body>
void for_each_block(const Layout& layout, Range steps, const Body& body) {
  for (const Step& step : std::span(layout.steps).subspan(steps.begin, steps.size())) {
    Index used = step.blocks.begin;
    Index input = step.first_input;
    for (Index at = step.segments.begin; at < step.segments.end; ++at) {
      const Segment segment = layout.segments[at];
      for (const Index end = input + segment.count; input < end; ++input) {
        const Index column =
            layout.short_inputs.empty() ? layout.inputs[input] : layout.short_inputs[input];
        for (Index row = 0; row < step.height; ++row)
          body(segment.row + row, step.origin + column, used++);
      }
    }
  }
}

// `rows` are those of elements, in the band.
template <class Sum, class Dense>
void redo(const FinishedSums& band, Range rows, const CanonicalProblem& form, const Layout& layout,
          const WeightPacker& packer) {
  const auto sum_at = [&](Index row, Index col) -> Sum& {
    return *reinterpret_cast<Sum*>(band.sums.at(row, col).data);
  };
  const auto exact_row = [&](Index row) {
    return reinterpret_cast<Sum*>(band.spare) + (row - rows.begin) * band.width;
  };
  std::fill(exact_row(rows.begin), exact_row(rows.end), Sum{0});
  const auto* dense = reinterpret_cast<const Dense*>(band.dense.data);
  const Shape block = form.block;
  const Index stored_cols = form.by_columns ? block.rows : block.cols;
  for_each_block(layout, band.steps, [&](Index block_row, Index column, Index used) {
    const Index top = block_row * block.rows;
    const Index depth = std::min(block.cols, form.shape.cols - column * block.cols);
    const Index place = layout.places[used];
    for (Index row = std::max(top, rows.begin); row < std::min(top + block.rows, rows.end); ++row) {
      const BlockMask mask = packer.masks()[place];
      Sum* exact = exact_row(row);
      // Only the columns that still need it: from the first to the last.
      Range open{0, band.width};
      const auto is_open = [&](Index col) {
        return std::isnan(sum_at(row, col)) && !std::isnan(exact[col]);
      };
      while (open.size() > 0 && !is_open(open.begin)) ++open.begin;
      while (open.size() > 0 && !is_open(open.end - 1)) --open.end;
      for (Index k = 0; k < depth && open.size() > 0; ++k) {
        const Shape at = form.by_columns ? Shape{k, row - top} : Shape{row - top, k};
        if (!mask.has(at.rows * stored_cols + at.cols)) continue;
        const auto weight = static_cast<Sum>(element_of(
            band.is_packed ? band.values.shifted(used * block.area() + packer.offset_of(at))
                           : band.values.shifted(place * band.stride).at(at.rows, at.cols)));
        const Dense* terms = dense + (column * block.cols + k) * band.dense.row_stride;
        for (Index col = open.begin; col < open.end; ++col)
          exact[col] += weight * static_cast<Sum>(widen(terms[col * band.dense.col_stride]));
      }
    }
  });
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index col = 0; col < band.width; ++col) {
      if (std::isnan(sum_at(row, col))) sum_at(row, col) = exact_row(row)[col];
    }
  }
}

}  // namespace

AbsentPlaces::AbsentPlaces(const Pattern& pattern, const Layout& layout)
    : block_(pattern.block()), has_masks_(!pattern.masks().empty()) {
  if (!has_masks_) return;
  // Then the list takes no more than the layout does for each block, and a bit for each element.
  const Index stored = pattern.num_blocks() * block_.area();
  const Index most = 4 * pattern.num_blocks() + stored / 32;
  if (stored - pattern.nnz() > most || !std::in_range<std::uint32_t>(stored)) return;
  const Masks masks = Masks::of(pattern);
  for (const Step& step : layout.steps) {
    starts_.push_back(std::ssize(offsets_));
    for (const Index place :
         std::span(layout.places).subspan(step.blocks.begin, step.blocks.size())) {
      for_each_absent(masks[place], block_.area(), [&](Index element) {
        offsets_.push_back(static_cast<std::uint32_t>(place * block_.area() + element));
      });
    }
  }
  starts_.push_back(std::ssize(offsets_));
}

bool AbsentPlaces::can_check(const ConstMatrixRef& values, Index stride) const {
  return !has_masks_ ||
         (!starts_.empty() && stride == block_.area() && is_contiguous(values, block_));
}

bool AbsentPlaces::are_zero(const ConstMatrixRef& values, Index stride, Index step) const {
  if (!has_masks_) return true;
  if (!can_check(values, stride)) return false;
  const auto own = std::span(offsets_).subspan(starts_[step], starts_[step + 1] - starts_[step]);
  if (values.dtype == DType::float64) return all_zero<std::uint64_t>(values.data, own);
  if (values.dtype == DType::float32) return all_zero<std::uint32_t>(values.data, own);
  return all_zero<std::uint16_t>(values.data, own);
}

void redo_nan_sums(const FinishedSums& band, const CanonicalProblem& form, const Layout& layout,
                   const WeightPacker& packer, const Primitives& primitives) {
  const Range stores = layout.steps[band.steps.end - 1].stores;
  if (stores.size() == 0) return;
  // Consecutive in the band, and only the last may be ragged.
  const OutputSpan last = layout.stores[stores.end - 1];
  const Index height = form.block.rows;
  const Range rows{layout.stores[stores.begin].in_band * height,
                   last.in_band * height + std::min(last.rows.count * height,
                                                    form.shape.rows - last.rows.first * height)};
  const ConstMatrixRef sums = band.sums.at(rows.begin, 0).as_const();
  const bool is_suspect = sums.row_stride == 1
                              ? primitives.may_have_nan(sums.transposed(), band.width, rows.size())
                              : primitives.may_have_nan(sums, rows.size(), band.width);
  if (!is_suspect) return;
  visit_dtype(band.dense.dtype, [&]<class T>(T) {
    redo<std::conditional_t<std::is_same_v<T, double>, double, float>, T>(band, rows, form, layout,
                                                                          packer);
  });
}

}  // namespace tilemul::cpu
