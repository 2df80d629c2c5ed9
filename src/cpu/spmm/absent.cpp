#include "cpu/spmm/absent.hpp"

#include <atomic>

#include "cpu/spmm/slices.hpp"
#include "matrix/scalar.hpp"

namespace tilemul::cpu {
namespace {

template <class Sum>
Sum element_of(const ConstMatrixRef& matrix) {
  return visit_any_dtype(matrix.dtype, [&]<class T>(T) {
    return convert<Sum>(*reinterpret_cast<const T*>(matrix.data));
  });
}

// Calls body(block row in the band, block column, number in the order of use) for each block.
template <class Body>
void for_each_block(const Layout& layout, Range steps, const Body& body) {
  for (const Step& step : std::span(layout.steps).subspan(steps.begin, steps.size())) {
    Index used = step.blocks.begin;
    Index input = step.first_input;
    const auto take = [&](Segment segment) {
      const Index column =
          layout.short_inputs.empty() ? layout.inputs[input] : layout.short_inputs[input];
      ++input;
      for (Index row = 0; row < step.height; ++row)
        body(segment.row + row, step.origin + column, used++);
    };
    const auto segments =
        std::span(layout.segments).subspan(step.segments.begin, step.segments.size());
    if (layout.is_sliced) {
      for_each_in_slices(segments, [&](Index at, std::uint32_t /*turn*/) { take(segments[at]); });
      continue;
    }
    for (const Segment segment : segments) {
      for (Index left = segment.count; left > 0; --left) take(segment);
    }
  }
}

// `rows` counts rows of elements, from the top of the band.
template <class Sum, class Dense>
void redo(const FinishedSums& band, Range rows, const CanonicalProblem& form, const Layout& layout,
          const WeightPacker& packer) {
  const auto sum_at = [&](Index row, Index col) -> Sum& {
    return *reinterpret_cast<Sum*>(band.sums.at(row, col).data);
  };
  const auto exact_row = [&](Index row) {
    return reinterpret_cast<Sum*>(band.spare) + (row - rows.begin) * band.width;
  };
  std::fill(exact_row(rows.begin), exact_row(rows.end), Sum{});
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
      // Narrows the work to the range from the first to the last column that still needs redoing.
      Range open{0, band.width};
      const auto is_open = [&](Index col) {
        return is_nan(sum_at(row, col)) && !is_nan(exact[col]);
      };
      while (open.size() > 0 && !is_open(open.begin)) ++open.begin;
      while (open.size() > 0 && !is_open(open.end - 1)) --open.end;
      for (Index k = 0; k < depth && open.size() > 0; ++k) {
        const Shape at = form.by_columns ? Shape{k, row - top} : Shape{row - top, k};
        if (!mask.has(at.rows * stored_cols + at.cols)) continue;
        const auto weight = element_of<Sum>(
            band.is_packed ? band.values.shifted(used * block.area() + packer.offset_of(at))
                           : band.values.shifted(place * band.stride).at(at.rows, at.cols));
        const Dense* terms = dense + (column * block.cols + k) * band.dense.row_stride;
        for (Index col = open.begin; col < open.end; ++col)
          exact[col] += weight * convert<Sum>(terms[col * band.dense.col_stride]);
      }
    }
  });
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index col = 0; col < band.width; ++col) {
      if (is_nan(sum_at(row, col))) sum_at(row, col) = exact_row(row)[col];
    }
  }
}

}  // namespace

FillCheck::FillCheck(const Pattern& pattern) : block_(pattern.block()) {
  const Masks masks = Masks::of(pattern);
  const Index area = block_.area();
  const Index last_run = pattern.num_blocks() * area - kWordBits;
  if (masks.empty() || last_run < 0) return;
  for (Index block = 0; block < pattern.num_blocks(); ++block) {
    const BlockMask mask = masks[block];
    for (Index at = 0, count = 0; !mask.is_whole() && at < area; at += count) {
      const Index element = block * area + at;
      count = std::min(area - at, kWordBits - element % kWordBits);
      const Word absent = mask.run(at, count) ^ low_bits(count);
      if (absent == 0) continue;
      // The last run overlaps the one before it, so that it does not read past the values.
      const Index first = std::min(element - element % kWordBits, last_run);
      if (runs_.empty() || runs_.back().first != first) runs_.push_back({first, ~Word{0}});
      runs_.back().present ^= absent << (element - first);
    }
  }
  runs_.shrink_to_fit();
}

bool FillCheck::is_zero(const ConstMatrixRef& values, Index stride, const Primitives& primitives,
                        const Team& team) const {
  if (runs_.empty() || values.dtype != sum_type(values.dtype) || stride != block_.area() ||
      !is_contiguous(values, block_)) {
    return false;
  }
  std::atomic<bool> are_zero = true;
  team.split(std::ssize(runs_), [&](int /*worker*/, Index begin, Index end) {
    if (!primitives.absent_are_zero(values.data, runs_.data() + begin, end - begin))
      are_zero = false;
  });
  return are_zero;
}

void redo_nan_sums(const FinishedSums& band, const CanonicalProblem& form, const Layout& layout,
                   const WeightPacker& packer, const Primitives& primitives) {
  const Range stores = layout.steps[band.steps.end - 1].stores;
  if (stores.size() == 0) return;
  // The stores are consecutive in the band, and only the last may be cut short by the matrix's
  // edge.
  const OutputSpan last = layout.stores[stores.end - 1];
  const Index height = form.block.rows;
  const Range rows{layout.stores[stores.begin].in_band * height,
                   last.in_band * height + std::min(last.rows.count * height,
                                                    form.shape.rows - last.rows.first * height)};
  const ConstMatrixRef sums = band.sums.at(rows.begin, 0).as_const();
  // A non-finite term spoils every row of its block, so checking each block's first row is enough.
  const ConstMatrixRef first_rows{sums.data, sums.dtype, sums.row_stride * height, 1};
  const bool is_suspect =
      sums.row_stride == 1
          ? primitives.may_be_non_finite(sums.transposed(), band.width, rows.size())
          : primitives.may_be_non_finite(first_rows, ceil_div(rows.size(), height), band.width);
  if (!is_suspect) return;
  visit_any_dtype(band.dense.dtype, [&]<class T>(T zero) {
    redo<decltype(widen(zero)), T>(band, rows, form, layout, packer);
  });
}

}  // namespace tilemul::cpu
