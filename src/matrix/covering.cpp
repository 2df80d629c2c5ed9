#include "matrix/covering.hpp"

#include <algorithm>
#include <cmath>

#include "matrix/grid.hpp"
#include "matrix/scalar.hpp"
#include "matrix/support.hpp"
#include "support/buckets.hpp"
#include "support/progress.hpp"
#include "tilemul/block_matrix.hpp"

namespace tilemul {
namespace {

Buckets by_block_row(const Entries& entries, Shape block) {
  const Shape grid = checked_grid(entries.shape, block);
  const Index count = std::ssize(entries.rows);
  if (std::ssize(entries.cols) != count || std::ssize(entries.values) != count) {
    fail<ShapeError>("entries has ", count, " rows, ", entries.cols.size(), " columns and ",
                     entries.values.size(), " values; expected as many of each");
  }
  for (Index i = 0; i < count; ++i) {
    const Index row = entries.rows[i];
    const Index col = entries.cols[i];
    if (row < 0 || row >= entries.shape.rows || col < 0 || col >= entries.shape.cols) {
      fail<PatternError>("the index (", row, ", ", col, ") is out of range for a ", entries.shape,
                         " matrix");
    }
  }
  const auto height = static_cast<std::int32_t>(block.rows);
  return sort_into_buckets(count, grid.rows, [&](Index i) { return entries.rows[i] / height; });
}

Pattern cover(const Entries& entries, const Buckets& rows, Shape block) {
  const auto width = static_cast<std::int32_t>(block.cols);
  std::vector<Index> indptr(rows.starts.size());
  std::vector<std::int32_t> indices;
  for (std::size_t row = 0; row + 1 < indptr.size(); ++row) {
    for (Index at = rows.starts[row]; at < rows.starts[row + 1]; ++at) {
      const std::int32_t column = entries.cols[rows.items[at]] / width;
      if (std::ssize(indices) == indptr[row] || indices.back() != column) indices.push_back(column);
    }
    const auto first = indices.begin() + indptr[row];
    if (!std::is_sorted(first, indices.end())) std::sort(first, indices.end());
    indices.erase(std::unique(first, indices.end()), indices.end());
    indptr[row + 1] = std::ssize(indices);
    note_progress(rows.starts[row + 1] - rows.starts[row]);
  }
  indices.shrink_to_fit();
  return Pattern::from_bsr(std::move(indptr), std::move(indices), block, entries.shape);
}

void round_into(const std::vector<double>& sums, const View& values, Index offset) {
  visit_dtype(values.dtype, [&]<class T>(T) {
    T* target = static_cast<T*>(values.data) + offset;
    for (const double sum : sums) {
      const T rounded = convert<T>(sum);
      if (std::isinf(widen(rounded)) && !std::isinf(sum)) {
        fail<DTypeError>("the value ", sum, " is too large for ", values.dtype);
      }
      *target++ = rounded;
    }
  });
}

}  // namespace

Pattern covering_pattern(const Entries& entries, Shape block) {
  return cover(entries, by_block_row(entries, block), block);
}

BlockMatrix BlockMatrix::from_entries(const Entries& entries, Shape block, DType dtype) {
  const Buckets rows = by_block_row(entries, block);
  const Pattern pattern = cover(entries, rows, block);
  const Array values = Array::uninitialized(dtype, {pattern.num_blocks(), block.rows, block.cols});
  const auto indptr = pattern.indptr();
  const auto width = static_cast<std::int32_t>(block.cols);

  std::vector<double> sums;
  for (Index row = 0; row + 1 < std::ssize(indptr); ++row) {
    if (indptr[row] == indptr[row + 1]) continue;
    const auto columns = pattern.indices().subspan(indptr[row], indptr[row + 1] - indptr[row]);
    sums.assign(columns.size() * block.area(), 0.0);
    note_progress(std::ssize(sums));
    for (Index at = rows.starts[row]; at < rows.starts[row + 1]; ++at) {
      const Index i = rows.items[at];
      const std::int32_t col = entries.cols[i];
      const Index slot =
          std::lower_bound(columns.begin(), columns.end(), col / width) - columns.begin();
      const Index within = (entries.rows[i] - row * block.rows) * block.cols + col % width;
      sums[slot * block.area() + within] += entries.values[i];
    }
    round_into(sums, values.view(), indptr[row] * block.area());
  }
  return {pattern, values};
}

}  // namespace tilemul
