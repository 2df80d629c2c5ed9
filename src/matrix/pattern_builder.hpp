#pragma once

#include <algorithm>
#include <vector>

#include "matrix/grid.hpp"
#include "matrix/masks.hpp"
#include "matrix/row_parts.hpp"

namespace tilemul {

/// Bits, appended up to 64 at a time.
class BitList {
 public:
  /// `bits` must be zero above its lowest `count` bits.
  void append(Word bits, Index count);
  void append(const BitList& other);
  /// New bits are zero.
  void resize(Index size);

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] const std::vector<Word>& words() const { return words_; }

 private:
  std::vector<Word> words_;
  Index size_ = 0;
};

/// Makes a pattern block by block, in row-major order. A block whose elements are all present gets
/// no mask, so that equal patterns are stored alike.
class PatternBuilder {
 public:
  enum IfEmpty : std::uint8_t { drop, keep };

  PatternBuilder(Shape shape, Shape block, std::optional<Index> groups = {});

  /// Makes a pattern on several threads. add(builder, rows, thread) adds and ends those block rows.
  static Pattern in_parts(Shape shape, Shape block, std::optional<Index> groups,
                          const RowParts& parts,
                          const std::function<void(PatternBuilder&, Range, int)>& add);

  /// Untouched memory costs nothing, so this may be a generous bound.
  void reserve(Index blocks);

  void add_whole(Index column) { indices_.push_back(static_cast<std::int32_t>(column)); }
  void add_whole(std::span<const std::int32_t> columns) {
    indices_.insert(indices_.end(), columns.begin(), columns.end());
  }

  /// Adds a block, for which present(row, col, count) gives the bits of up to 64 elements of a row.
  /// `present` is never asked about the padding.
  template <class Present>
  void add(Index column, const Present& present, IfEmpty if_empty = drop) {
    const Shape extent{std::min(block_.rows, shape_.rows - top_),
                       std::min(block_.cols, shape_.cols - column * block_.cols)};
    const Index start = masks_.size();
    Word any = 0;
    Word missing = 0;
    for (Index row = 0; row < block_.rows; ++row) {
      for (Index col = 0; col < block_.cols; col += kWordBits) {
        const Index count = row < extent.rows ? std::clamp<Index>(extent.cols - col, 0, 64) : 0;
        const Word bits = count == 0 ? 0 : present(row, col, count) & low_bits(count);
        any |= bits;
        missing |= bits ^ low_bits(count);
        masks_.append(bits, std::min(kWordBits, block_.cols - col));
      }
    }
    const bool is_dropped = any == 0 && if_empty == drop;
    if (is_dropped || missing == 0) masks_.resize(start);
    if (!is_dropped) add_block(column, missing != 0);
  }

  /// Adds a block with a copy of `mask`, which must come from a block of the same shape.
  void add(Index column, BlockMask mask, IfEmpty if_empty = keep);

  void end_row();
  Pattern finish();

 private:
  void add_block(Index column, bool is_partial);
  void append(const PatternBuilder& part);

  Shape shape_;
  Shape block_;
  std::optional<Index> groups_;
  // The first row of the current block row, within its group.
  Index top_ = 0;
  // True for the builders of in_parts(), whose threads must not check for interrupts.
  bool is_part_ = false;
  std::vector<Index> indptr_{0};
  std::vector<std::int32_t> indices_;
  // Whether each block is partial. It reaches only as far as the last partial block.
  BitList flags_;
  BitList masks_;
};

/// Builds a new pattern on the same grid, by calling add(builder, block column, place) for each
/// stored block.
template <class Add>
Pattern rebuilt(const Pattern& pattern, const Add& add) {
  PatternBuilder builder(pattern.shape(), pattern.block(), pattern.groups());
  const auto indptr = pattern.indptr();
  const auto indices = pattern.indices();
  Index row = 0;
  for_each_block(pattern, [&](const BlockPlace& place) {
    for (; indptr[row + 1] <= place.number; ++row) builder.end_row();
    add(builder, Index{indices[place.number]}, place);
  });
  return builder.finish();
}

/// Packs up to 64 bytes into bits, each set if its byte is not zero.
Word pack_flags(const std::uint8_t* first, Index stride, Index count);

/// A bit for each of `count` columns from `first` on, set if that column lies in `columns`.
inline Word bits_in(Range columns, Index first, Index count) {
  return low_bits(std::clamp<Index>(columns.end - first, 0, count)) &
         ~low_bits(std::clamp<Index>(columns.begin - first, 0, count));
}

}  // namespace tilemul
