#include <numeric>

#include "matrix/derived.hpp"
#include "matrix/layouts.hpp"
#include "matrix/pattern_builder.hpp"
#include "matrix/scalar.hpp"
#include "matrix/values.hpp"
#include "support/pages.hpp"

namespace tilemul {
namespace {

// Calls visit(block row of the transpose, its block column, the block's number). A thread has whole
// rows of the transpose, and visits each from left to right.
template <class Visit>
void for_each_turned(const Pattern& pattern, const Visit& visit) {
  const Shape grid = pattern.grid();
  const Index* indptr = pattern.indptr().data();
  const std::int32_t* indices = pattern.indices().data();
  if (pattern.num_blocks() == 0) return;
  split_columns(pattern, [&](Range columns) {
    for (Index group = 0; group < pattern.num_masks(); ++group) {
      for (Index row = 0; row < grid.rows; ++row) {
        const Range numbers = blocks_within(indptr, indices, group * grid.rows + row, columns);
        for (Index number = numbers.begin; number < numbers.end; ++number)
          visit(group * grid.cols + indices[number], row, number);
      }
    }
  });
}

// A counting sort by block column.
Pattern turned_blocks(const Pattern& original, std::vector<Index>& sources) {
  // Each row's count goes two places up, so that the filling pass leaves its start in the right
  // place.
  std::vector<Index> indptr(original.num_masks() * original.grid().cols + 2);
  for_each_turned(original, [&](Index row, Index /*col*/, Index /*number*/) { ++indptr[row + 2]; });
  std::partial_sum(indptr.begin(), indptr.end(), indptr.begin());
  std::vector<std::int32_t> indices;
  reserve_in_huge_pages(indices, original.num_blocks());
  reserve_in_huge_pages(sources, original.num_blocks());
  indices.resize(original.num_blocks());
  sources.resize(original.num_blocks());
  for_each_turned(original, [&](Index row, Index col, Index number) {
    const Index place = indptr[row + 1]++;
    indices[place] = static_cast<std::int32_t>(col);
    sources[place] = number;
  });
  indptr.pop_back();
  return Pattern::from_bsr(std::move(indptr), std::move(indices), original.block().transposed(),
                           original.shape().transposed(), original.groups());
}

Pattern with_turned_masks(const Pattern& turned, const Masks& masks,
                          const std::vector<Index>& sources) {
  if (masks.empty()) return turned;
  const auto indptr = turned.indptr();
  const auto indices = turned.indices();
  const Index original_width = turned.block().rows;
  const auto add = [&](PatternBuilder& builder, Range rows, int /*thread*/) {
    for (Index row = rows.begin; row < rows.end; ++row, builder.end_row()) {
      for (Index number = indptr[row]; number < indptr[row + 1]; ++number) {
        const BlockMask mask = masks[sources[number]];
        const auto present = [&](Index i, Index first, Index count) {
          Word bits = 0;
          for (Index j = 0; j < count; ++j)
            bits |= mask.run((first + j) * original_width + i, 1) << j;
          return bits;
        };
        mask.is_whole() ? builder.add_whole(indices[number])
                        : builder.add(indices[number], present, PatternBuilder::keep);
      }
    }
  };
  return PatternBuilder::in_parts(turned.shape(), turned.block(), turned.groups(),
                                  RowParts::of(turned), add);
}

// `block` is that of the transpose.
template <class T>
void turn_blocks(const T* from, const Index* sources, Shape block, Range numbers, T* to) {
  const Index area = block.area();
  if (area == 1) {
    for (Index number = numbers.begin; number < numbers.end; ++number)
      to[number] = from[sources[number]];
    return;
  }
  to += numbers.begin * area;
  for (Index number = numbers.begin; number < numbers.end; ++number) {
    const T* source = from + sources[number] * area;
    for (Index i = 0; i < block.rows; ++i) {
      for (Index j = 0; j < block.cols; ++j) *to++ = source[j * block.rows + i];
    }
  }
}

}  // namespace

Transposition::Transposition(const Pattern& original)
    : pattern(with_turned_masks(turned_blocks(original, sources), Masks::of(original), sources)) {}

const Transposition& Transposition::of(const Pattern& original) {
  return Derived::of(original).get<Transposition>(Derived::kTransposition, original);
}

BlockMatrix untransposed(const BlockMatrix& matrix) {
  if (!matrix.is_transposed()) return matrix;
  const BlockMatrix source = compact(matrix, matrix.dtype());
  const Transposition& turned = Transposition::of(matrix.pattern());
  const auto indptr = turned.pattern.indptr();
  const Dims batch = batch_of(source);
  const Array values = visit_any_dtype(source.dtype(), [&]<class T>(T) {
    return computed_values<T>(turned.pattern, batch, [&](Range rows, Index item, T* to) {
      turn_blocks(item_values<T>(source, batch, item), turned.sources.data(),
                  turned.pattern.block(), {indptr[rows.begin], indptr[rows.end]}, to);
    });
  });
  // A symmetric pattern is reused, since plans may already exist for it.
  return new_matrix(turned.pattern == matrix.pattern() ? matrix.pattern() : turned.pattern, values);
}

}  // namespace tilemul
