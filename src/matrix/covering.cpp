#include "matrix/covering.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "matrix/grid.hpp"
#include "matrix/scalar.hpp"
#include "matrix/support.hpp"
#include "support/pages.hpp"
#include "support/progress.hpp"
#include "support/threads.hpp"

namespace tilemul {
namespace {

double with_repeat(double sum, const Entries& entries, Index at) {
  const double value = entries.values[at];
  const double total = sum + value;
  if (!std::isfinite(sum) || !std::isfinite(value)) return total;
  if (std::isinf(total)) {
    fail<DTypeError>("the sum of the repeats ", sum, " and ", value, " is too large for float64");
  }
  // Taking away the larger term is exact, so it shows any rounding.
  if (entries.exact_sums && (total - sum != value || total - value != sum)) {
    fail<DTypeError>("the repeats of an element add up to an integer near ", total,
                     " that float64 cannot hold; name a dtype to round it");
  }
  return total;
}

template <class T>
void fill_rows(const Pattern& pattern, const Entries& entries, Range rows, T* values) {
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
    T* const own = values + (row - block_row * block.rows) * block.cols;
    for (Index number = indptr[block_row]; at < end && entries.rows[at] == row;) {
      const std::int32_t col = entries.cols[at];
      double sum = entries.values[at++];
      while (at < end && entries.cols[at] == col && entries.rows[at] == row)
        sum = with_repeat(sum, entries, at++);
      const T rounded = convert<T>(sum);
      if (std::isinf(widen(rounded)) && !std::isinf(sum)) {
        fail<DTypeError>("the value ", sum, " is too large for ", kDTypeOf<T>);
      }
      while (col >= (indices[number] + 1) * block.cols) ++number;
      own[number * block.area() + col - indices[number] * block.cols] = rounded;
      // A block of one column holds no more of this row; said here, it spares a wrong guess above.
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

BlockMatrix filled(const Pattern& covering, const Entries& ordered, DType dtype) {
  const Dims shape = values_shape({}, covering);
  const Index count = std::ssize(ordered.rows);
  const Array values = covering.block().area() == 1 ? Array::uninitialized(dtype, shape)
                                                    : Array::zeros(dtype, shape);
  const int threads = threads_for(count);
  const auto first_row_of = [&](int thread) -> Index {
    const Index at = count * thread / threads;
    return at == count ? ordered.shape.rows : ordered.rows[at];
  };
  run_and_rethrow(threads, [&](int thread) {
    visit_dtype(dtype, [&]<class T>(T) {
      fill_rows(covering, ordered, {first_row_of(thread), first_row_of(thread + 1)},
                static_cast<T*>(values.view().data));
    });
  });
  return {covering, values};
}

BlockMatrix BlockMatrix::from_entries(const Entries& entries, Shape block, DType dtype) {
  checked_grid(entries.shape, block);
  Entries spare;
  const Entries& ordered = in_row_order(entries, spare);
  return filled(covering_pattern(ordered, block), ordered, dtype);
}

}  // namespace tilemul
