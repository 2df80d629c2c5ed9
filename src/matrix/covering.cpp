#include "matrix/covering.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "matrix/grid.hpp"
#include "matrix/pattern_builder.hpp"
#include "matrix/scalar.hpp"
#include "matrix/support.hpp"
#include "support/pages.hpp"
#include "support/progress.hpp"
#include "support/threads.hpp"

namespace tilemul {
namespace {

double with_repeat(double sum, double value, bool is_exact) {
  const double total = sum + value;
  if (!std::isfinite(sum) || !std::isfinite(value)) return total;
  if (std::isinf(total)) {
    fail<DTypeError>("the sum of the repeats ", sum, " and ", value, " is too large for float64");
  }
  // Subtracting the larger term is exact, so it reveals any rounding in the sum.
  if (is_exact && (total - sum != value || total - value != sum)) {
    fail<DTypeError>("the repeats of an element add up to an integer near ", total,
                     " that float64 cannot hold; name a dtype to round it");
  }
  return total;
}

// Writes the real or the imaginary part of each element. `parts` is 2 for complex types, and
// otherwise 1.
template <class T>
void fill_rows(const Pattern& pattern, const Entries& entries, const std::vector<double>& given,
               Range rows, T* values, Index parts) {
  const Shape block = pattern.block();
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  const Divider block_row_of(block.rows);
  const auto first_of = [&](Index row) {
    return std::ranges::lower_bound(entries.rows, row) - entries.rows.begin();
  };
  for (Index at = first_of(rows.begin), end = first_of(rows.end); at < end;) {
    const std::int32_t row = entries.rows[at];
    const Index block_row = block_row_of(row);
    T* const own = values + (row - block_row * block.rows) * block.cols * parts;
    for (Index number = indptr[block_row]; at < end && entries.rows[at] == row;) {
      const std::int32_t col = entries.cols[at];
      double sum = given[at++];
      while (at < end && entries.cols[at] == col && entries.rows[at] == row)
        sum = with_repeat(sum, given[at++], entries.exact_sums);
      const T rounded = convert<T>(sum);
      if (std::isinf(widen(rounded)) && !std::isinf(sum)) {
        fail<DTypeError>("the value ", sum, " is too large for ", kDTypeOf<T>);
      }
      while (col >= (indices[number] + 1) * block.cols) ++number;
      own[(number * block.area() + col - indices[number] * block.cols) * parts] = rounded;
      // A block of one column holds no more of this row. Moving on here avoids a mispredicted
      // branch in the search above.
      number += block.cols == 1 ? 1 : 0;
    }
  }
}

}  // namespace

Pattern covering_pattern(const Entries& ordered, Shape block) {
  const Shape grid = checked_grid(ordered.shape, block);
  const Index count = std::ssize(ordered.rows);
  const Divider block_row_of(block.rows);
  const Divider block_col_of(block.cols);
  std::vector<Index> indptr;
  std::vector<std::int32_t> indices;
  reserve_in_huge_pages(indptr, grid.rows + 1);
  reserve_in_huge_pages(indices, count);
  for (Index at = 0; at < count;) {
    const Index begin = at;
    const Index merged = std::ssize(indices);
    const std::int32_t row = ordered.rows[at];
    indptr.resize(block_row_of(row) + 1, merged);
    for (std::int32_t last = -1; at < count && ordered.rows[at] == row; ++at) {
      const std::int32_t column = block_col_of(ordered.cols[at]);
      if (column != std::exchange(last, column)) indices.push_back(column);
    }
    note_progress(at - begin);
    if (merged == indptr.back()) continue;
    const auto first = indices.begin() + indptr.back();
    const auto middle = indices.begin() + merged;
    if (std::includes(first, middle, middle, indices.end())) {
      indices.resize(merged);
    } else {
      std::inplace_merge(first, middle, indices.end());
      indices.erase(std::unique(first, indices.end()), indices.end());
    }
  }
  indptr.resize(grid.rows + 1, std::ssize(indices));
  indices.shrink_to_fit();
  return Pattern::from_bsr(std::move(indptr), std::move(indices), block, ordered.shape);
}

Pattern exact_pattern(const Pattern& covering, const Entries& ordered) {
  const Shape block = covering.block();
  if (block.area() == 1) return covering;
  const auto indptr = covering.indptr();
  const auto indices = covering.indices();
  const Divider block_row_of(block.rows);
  const Index count = std::ssize(ordered.rows);
  PatternBuilder builder(covering.shape(), block);
  // A bit for each element of a block row's blocks.
  std::vector<Word> words;
  for (Index at = 0, block_row = 0; at < count; ++block_row, builder.end_row()) {
    const auto columns =
        indices.subspan(indptr[block_row], indptr[block_row + 1] - indptr[block_row]);
    words.assign(ceil_div(std::ssize(columns) * block.area(), kWordBits), 0);
    while (at < count && block_row_of(ordered.rows[at]) == block_row) {
      const std::int32_t row = ordered.rows[at];
      const Index row_start = (row - block_row * block.rows) * block.cols;
      for (Index number = 0; at < count && ordered.rows[at] == row; ++at) {
        while (ordered.cols[at] >= (columns[number] + 1) * block.cols) ++number;
        const Index bit =
            number * block.area() + row_start + ordered.cols[at] - columns[number] * block.cols;
        words[bit >> 6] |= Word{1} << (bit & 63);
      }
    }
    for (Index number = 0; number < std::ssize(columns); ++number)
      builder.add(columns[number], BlockMask{words.data(), number * block.area()});
  }
  return builder.finish();
}

Pattern Pattern::from_elements(const Entries& entries, Shape block) {
  checked_grid(entries.shape, block);
  Entries spare;
  const Entries& ordered = in_row_order(entries, spare);
  return exact_pattern(covering_pattern(ordered, block), ordered);
}

BlockMatrix filled(const Pattern& covering, const Entries& ordered, DType dtype) {
  const Dims shape = values_shape({}, covering);
  const Index count = std::ssize(ordered.rows);
  if (ordered.imaginary) check_convertible(DType::complex128, dtype);
  const Index parts = is_complex(dtype) ? 2 : 1;
  const Array values = covering.block().area() * parts == 1 ? Array::uninitialized(dtype, shape)
                                                            : Array::zeros(dtype, shape);
  const int threads = threads_for(count);
  const auto first_row_of = [&](int thread) -> Index {
    const Index at = count * thread / threads;
    return at == count ? ordered.shape.rows : ordered.rows[at];
  };
  run_and_rethrow(threads, [&](int thread) {
    visit_dtype(real_type(dtype), [&]<class T>(T) {
      const Range rows{first_row_of(thread), first_row_of(thread + 1)};
      T* const first = static_cast<T*>(values.view().data);
      fill_rows(covering, ordered, ordered.values, rows, first, parts);
      if (ordered.imaginary)
        fill_rows(covering, ordered, *ordered.imaginary, rows, first + 1, parts);
    });
  });
  return BlockMatrix(covering, values).assume_zero_fill();
}

BlockMatrix BlockMatrix::from_entries(const Entries& entries, Shape block, DType dtype,
                                      Cover cover) {
  checked_grid(entries.shape, block);
  Entries spare;
  const Entries& ordered = in_row_order(entries, spare);
  const Pattern covering = covering_pattern(ordered, block);
  return filled(cover == Cover::exact ? exact_pattern(covering, ordered) : covering, ordered,
                dtype);
}

}  // namespace tilemul
