#include "matrix/pattern_builder.hpp"

#include <bit>
#include <cstring>

#include "support/numbers.hpp"
#include "support/progress.hpp"

namespace tilemul {

void BitList::append(Word bits, Index count) {
  const Index used = size_ % kWordBits;
  if (used > 0) words_.back() |= bits << used;
  if (used == 0 || used + count > kWordBits)
    words_.push_back(used == 0 ? bits : bits >> (kWordBits - used));
  size_ += count;
}

void BitList::shrink_to(Index size) {
  size_ = size;
  words_.resize(ceil_div(size, kWordBits));
  if (size % kWordBits > 0) words_.back() &= low_bits(size % kWordBits);
}

PatternBuilder::PatternBuilder(Shape shape, Shape block, std::optional<Index> groups)
    : shape_(shape), block_(block), groups_(groups) {
  checked_grid(shape, block, groups);
}

void PatternBuilder::add_block(Index column, bool is_partial) {
  indices_.push_back(static_cast<std::int32_t>(column));
  flags_.append(is_partial ? 1 : 0, 1);
}

void PatternBuilder::add_whole(Index column) { add_block(column, false); }

void PatternBuilder::add(Index column, BlockMask mask, IfEmpty if_empty) {
  if (mask.is_whole()) return add_whole(column);
  const Index area = block_.area();
  // A small block without padding goes in one piece.
  if (area <= kWordBits && top_ + block_.rows <= shape_.rows &&
      (column + 1) * block_.cols <= shape_.cols) {
    const Word bits = mask.run(0, area);
    if (bits == 0 && if_empty == drop) return;
    if (bits != low_bits(area)) masks_.append(bits, area);
    return add_block(column, bits != low_bits(area));
  }
  const auto present = [&](Index row, Index col, Index count) {
    return mask.run(row * block_.cols + col, count);
  };
  add(column, present, if_empty);
}

void PatternBuilder::end_row() {
  note_progress(block_.rows * (std::ssize(indices_) - indptr_.back()) + 1);
  indptr_.push_back(std::ssize(indices_));
  top_ = top_ + block_.rows < shape_.rows ? top_ + block_.rows : 0;
}

Pattern PatternBuilder::finish() {
  indptr_.resize(groups_.value_or(1) * ceil_div(shape_.rows, block_.rows) + 1,
                 std::ssize(indices_));
  indices_.shrink_to_fit();
  std::vector<Word> words;
  if (masks_.size() > 0) {
    words.reserve(flags_.words().size() + masks_.words().size());
    for (const BitList* list : {&flags_, &masks_})
      words.insert(words.end(), list->words().begin(), list->words().end());
  }
  return Pattern::make(std::move(indptr_), std::move(indices_), std::move(words), block_, shape_,
                       groups_);
}

Word pack_flags(const std::uint8_t* first, Index stride, Index count) {
  static_assert(std::endian::native == std::endian::little);
  constexpr Word kLowSeven = 0x7f7f7f7f7f7f7f7f;
  // Times this, the top bits of eight bytes meet in the top byte.
  constexpr Word kGather = 0x0002040810204081;
  Word bits = 0;
  Index at = 0;
  for (; stride == 1 && at + 8 <= count; at += 8) {
    Word bytes = 0;
    std::memcpy(&bytes, first + at, sizeof bytes);
    const Word tops = (((bytes & kLowSeven) + kLowSeven) | bytes) & ~kLowSeven;
    bits |= tops * kGather >> 56 << at;
  }
  for (; at < count; ++at) bits |= Word{first[at * stride] != 0} << at;
  return bits;
}

}  // namespace tilemul
