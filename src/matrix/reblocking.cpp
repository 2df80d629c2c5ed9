#include <atomic>
#include <numeric>

#include "matrix/column_set.hpp"
#include "matrix/layouts.hpp"
#include "matrix/pattern_builder.hpp"
#include "matrix/scalar.hpp"
#include "matrix/support.hpp"
#include "matrix/values.hpp"
#include "support/pages.hpp"

namespace tilemul {
namespace {

/// Reads a pattern by rows of elements.
class ElementRows {
 public:
  explicit ElementRows(const Pattern& pattern, const Dims& strides = {0, 0, 0})
      : indptr_(pattern.indptr().data()),
        indices_(pattern.indices().data()),
        masks_(Masks::of(pattern)),
        block_(pattern.block()),
        cols_(pattern.shape().cols),
        grid_rows_(pattern.grid().rows),
        block_row_of_(block_.rows),
        strides_{strides[-3], strides[-2], strides[-1]} {}

  /// Calls visit(column, place in the values) for the elements of a row, from the left.
  template <class Visit>
  void for_each(Index group, Index row, const Visit& visit) const {
    const auto [begin, end] = blocks(group, row);
    const auto [block_stride, row_stride, col_stride] = strides_;
    if (is_single()) {
      for (Index number = begin; number < end; ++number)
        visit(indices_[number], number * block_stride);
      return;
    }
    const Index i = row - block_row_of_(static_cast<std::int32_t>(row)) * block_.rows;
    for (Index number = begin; number < end; ++number) {
      const Index left = indices_[number] * block_.cols;
      const Index width = std::min(block_.cols, cols_ - left);
      const BlockMask mask = masks_[number];
      for (Index first = 0; first < width; first += kWordBits) {
        Word bits = mask.run(i * block_.cols + first, std::min(kWordBits, width - first));
        for (; bits != 0; bits &= bits - 1) {
          const Index j = first + __builtin_ctzll(bits);
          visit(static_cast<std::int32_t>(left + j),
                number * block_stride + i * row_stride + j * col_stride);
        }
      }
    }
  }

  /// The columns of a row's elements. The span points into the pattern itself, or else into `room`.
  std::span<const std::int32_t> columns(Index group, Index row,
                                        std::vector<std::int32_t>& room) const {
    const Range numbers = blocks(group, row);
    if (is_single()) return {indices_ + numbers.begin, indices_ + numbers.end};
    room.resize(numbers.size() * block_.cols);
    std::int32_t* next = room.data();
    for_each(group, row, [&](std::int32_t col, Index /*place*/) { *next++ = col; });
    return {room.data(), next};
  }

  /// About how many elements are stored above a row.
  [[nodiscard]] Index stored_above(Index group, Index row) const {
    return indptr_[group * grid_rows_ + row / block_.rows] * block_.area();
  }

 private:
  [[nodiscard]] bool is_single() const { return block_.area() == 1 && masks_.empty(); }

  [[nodiscard]] Range blocks(Index group, Index row) const {
    const Index* own = indptr_ + group * grid_rows_ + block_row_of_(static_cast<std::int32_t>(row));
    return {own[0], own[1]};
  }

  const Index* indptr_;
  const std::int32_t* indices_;
  Masks masks_;
  Shape block_;
  Index cols_;
  Index grid_rows_;
  Divider block_row_of_;
  std::array<Index, 3> strides_;
};

/// One thread's state while it regroups elements into block rows of another block.
class Regrouper {
 public:
  Regrouper(const Pattern& source, Shape block)
      : elements_(source),
        block_(block),
        rows_(source.shape().rows),
        grid_rows_(ceil_div(rows_, block.rows)),
        block_col_of_(block.cols),
        rooms_(block.rows) {}

  /// The block columns that a block row needs.
  std::span<const std::int32_t> cover(Index block_row) {
    const Index group = block_row < grid_rows_ ? 0 : block_row / grid_rows_;
    const Index top = (block_row - group * grid_rows_) * block_.rows;
    lines_.clear();
    distinct_.clear();
    Range span{kMaxSide, 0};
    Index count = 0;
    for (Index i = 0; i < std::min(block_.rows, rows_ - top); ++i) {
      const auto line = elements_.columns(group, top + i, rooms_[i]);
      // Neighbouring rows often have the same columns, as those of one node of a mesh do.
      const bool repeats = i > 0 && std::ranges::equal(line, lines_.back());
      lines_.push_back(repeats ? lines_.back() : line);
      if (repeats || line.empty()) continue;
      distinct_.push_back(line);
      span = {std::min<Index>(span.begin, block_col_of_(line.front())),
              std::max<Index>(span.end, block_col_of_(line.back()) + 1)};
      count += std::ssize(line);
    }
    if (count == 0) return {};
    set_.begin(span, count);
    for (const auto line : distinct_) set_.add(line, block_col_of_);
    return set_.finish();
  }

  /// Adds the blocks that cover() just gave, with their masks.
  void add_exactly(std::span<const std::int32_t> columns, PatternBuilder& builder) {
    const Index area = block_.area();
    Index count = 0;
    for (const auto line : lines_) count += std::ssize(line);
    if (count == std::ssize(columns) * area) return builder.add_whole(columns);
    // Each block's mask starts at a new word.
    const Index words = ceil_div(area, kWordBits);
    bits_.assign(std::ssize(columns) * words, 0);
    for (Index i = 0; i < std::ssize(lines_); ++i) {
      Index number = 0;
      for (const std::int32_t col : lines_[i]) {
        const std::int32_t column = block_col_of_(col);
        number += static_cast<Index>(columns[number] < column);
        while (columns[number] < column) ++number;
        const Index bit = (i - column) * block_.cols + col;
        bits_[number * words + (bit >> 6)] |= Word{1} << (bit & 63);
      }
    }
    for (Index number = 0; number < std::ssize(columns); ++number)
      builder.add(columns[number], BlockMask{&bits_[number * words], 0});
  }

 private:
  ElementRows elements_;
  Shape block_;
  Index rows_;
  Index grid_rows_;
  Divider block_col_of_;
  std::vector<std::vector<std::int32_t>> rooms_;
  std::vector<std::span<const std::int32_t>> lines_;
  std::vector<std::span<const std::int32_t>> distinct_;
  ColumnSet set_;
  std::vector<Word> bits_;
};

// Splits the block rows for a new `block` among threads, by how many of the source's elements they
// hold.
RowParts parts_in(const Pattern& source, Shape block) {
  const Index grid_rows = checked_grid(source.shape(), block, source.groups()).rows;
  const ElementRows elements(source);
  return {source.num_masks() * grid_rows, [&](Index row) {
            if (grid_rows == 0) return Index{0};
            return 2 * elements.stored_above(row / grid_rows, row % grid_rows * block.rows);
          }};
}

Index stored_elements(const Pattern& pattern) {
  return pattern.num_blocks() * pattern.block().area();
}

// How many elements `source` would store in another block. It builds no masks, which might not fit
// in memory for scattered elements in large blocks.
Index stored_elements_in(const Pattern& source, Shape block) {
  std::atomic<Index> blocks{0};
  parts_in(source, block).for_each([&](Range rows) {
    Regrouper regrouper(source, block);
    Index count = 0;
    for (Index row = rows.begin; row < rows.end; ++row) count += std::ssize(regrouper.cover(row));
    blocks += count;
  });
  return blocks * block.area();
}

template <class T>
void move_elements(const ElementRows& elements, const T* from, const Pattern& pattern, Range rows,
                   T* to) {
  const auto indptr = pattern.indptr();
  const std::int32_t* indices = pattern.indices().data();
  const Shape block = pattern.block();
  const Index area = block.area();
  const Index grid_rows = pattern.grid().rows;
  const Index all_rows = pattern.shape().rows;
  const Divider block_col_of(block.cols);
  for (Index row = rows.begin; row < rows.end; ++row) {
    if (indptr[row] == indptr[row + 1]) continue;
    const Index last = indptr[row + 1] - 1;
    std::fill(to + indptr[row] * area, to + (last + 1) * area, T{});
    const Index group = row < grid_rows ? 0 : row / grid_rows;
    const Index top = (row - group * grid_rows) * block.rows;
    for (Index i = 0; i < std::min(block.rows, all_rows - top); ++i) {
      Index number = indptr[row];
      elements.for_each(group, top + i, [&](std::int32_t col, Index place) {
        const std::int32_t column = block_col_of(col);
        if (column > indices[last]) return;
        // The usual step, to the next block, takes no branch.
        number += static_cast<Index>(indices[number] < column);
        while (indices[number] < column) ++number;
        if (indices[number] == column)
          to[number * area + (i - column) * block.cols + col] = from[place];
      });
    }
  }
  clear_fill(pattern, rows, to);
}

}  // namespace

Pattern reblocked(const Pattern& pattern, Shape block, Cover cover) {
  if (block == pattern.block() && pattern.masks().empty()) return pattern;
  const auto add = [&](PatternBuilder& builder, Range rows, int /*thread*/) {
    Regrouper regrouper(pattern, block);
    for (Index row = rows.begin; row < rows.end; ++row, builder.end_row()) {
      const auto columns = regrouper.cover(row);
      cover == Cover::exact ? regrouper.add_exactly(columns, builder) : builder.add_whole(columns);
    }
  };
  return PatternBuilder::in_parts(pattern.shape(), block, pattern.groups(),
                                  parts_in(pattern, block), add);
}

BlockMatrix on_pattern(const BlockMatrix& matrix, const Pattern& pattern) {
  const Pattern& own = matrix.pattern();
  if (own == pattern) return compact_copy(matrix, matrix.dtype());
  if (own.shape() != pattern.shape() || own.groups() != pattern.groups()) {
    fail<PatternError>("the patterns must have the same shape and groups, but one is ",
                       describe(own), " and the other ", describe(pattern));
  }
  check_on_host(matrix.values(), "the matrix");
  const ElementRows elements(own, matrix.values().strides);
  const Dims batch = batch_of(matrix);
  const Array values = visit_any_dtype(matrix.dtype(), [&]<class T>(T) {
    return computed_values<T>(pattern, batch, [&](Range rows, Index item, T* to) {
      move_elements(elements, item_values<T>(matrix, batch, item), pattern, rows, to);
    });
  });
  return new_matrix(pattern, values, matrix.is_transposed());
}

std::array<Pattern, 2> in_matching_blocks(const Pattern& a, const Pattern& b, bool for_product) {
  if (for_product ? a.block().cols == b.block().rows : a.block() == b.block()) return {a, b};
  // A reblocked operand may store up to twice what the two store together.
  const Index most = 2 * (stored_elements(a) + stored_elements(b));
  const bool a_is_larger = stored_elements(a) >= stored_elements(b);
  for (const bool keeps_a : {a_is_larger, !a_is_larger}) {
    const Pattern& other = keeps_a ? b : a;
    const Shape kept = (keeps_a ? a : b).block();
    const Shape block = for_product ? kept.transposed() : kept;
    // If each old block lies within one new block, the number of blocks cannot grow.
    const bool surely_fits = block.rows % other.block().rows == 0 &&
                             block.cols % other.block().cols == 0 &&
                             other.num_blocks() * block.area() <= most;
    if (!surely_fits && stored_elements_in(other, block) > most) continue;
    return {keeps_a ? a : reblocked(a, block), keeps_a ? reblocked(b, block) : b};
  }
  return {reblocked(a, {1, 1}), reblocked(b, {1, 1})};
}

CompressedRows compressed_rows(const BlockMatrix& matrix, Range rows) {
  check_on_host(matrix.values(), "the matrix");
  const Pattern& pattern = matrix.pattern();
  if (batch_and_groups(matrix).size() > 0) {
    fail<ShapeError>("the matrix has groups or batches, ", batch_and_groups(matrix),
                     ", and compressed rows hold only a single matrix");
  }
  check_between<ShapeError>("the end of the rows", rows.end, 0, pattern.shape().rows);
  check_between<ShapeError>("the first row", rows.begin, 0, rows.end);
  const ElementRows elements(pattern, matrix.values().strides);
  const RowParts parts(rows.size(), [&](Index row) {
    return elements.stored_above(0, rows.begin + row) - elements.stored_above(0, rows.begin);
  });
  std::vector<Index> indptr(rows.size() + 1);
  parts.for_each([&](Range part) {
    for (Index row = part.begin; row < part.end; ++row) {
      Index count = 0;
      elements.for_each(0, rows.begin + row, [&](std::int32_t, Index) { ++count; });
      indptr[row + 1] = count;
    }
  });
  std::partial_sum(indptr.begin(), indptr.end(), indptr.begin());
  std::vector<std::int32_t> indices;
  reserve_in_huge_pages(indices, indptr.back());
  indices.resize(indptr.back());
  const Array values = Array::uninitialized(matrix.dtype(), {indptr.back()});
  parts.for_each([&](Range part) {
    visit_any_dtype(matrix.dtype(), [&]<class T>(T) {
      const T* from = item_values<T>(matrix, {}, 0);
      T* to = values.data<T>() + indptr[part.begin];
      std::int32_t* next = indices.data() + indptr[part.begin];
      for (Index row = part.begin; row < part.end; ++row) {
        elements.for_each(0, rows.begin + row, [&](std::int32_t col, Index place) {
          *next++ = col;
          *to++ = from[place];
        });
      }
    });
  });
  return {std::move(indptr), std::move(indices), values};
}

}  // namespace tilemul
