#include "matrix/pattern_builder.hpp"

#include <bit>
#include <cstring>

#include "support/numbers.hpp"
#include "support/pages.hpp"
#include "support/progress.hpp"

namespace tilemul {

void BitList::append(Word bits, Index count) {
  const Index used = size_ % kWordBits;
  if (used > 0) words_.back() |= bits << used;
  if (used == 0 || used + count > kWordBits)
    words_.push_back(used == 0 ? bits : bits >> (kWordBits - used));
  size_ += count;
}

void BitList::append(const BitList& other) {
  for (Index first = 0; first < other.size_; first += kWordBits)
    append(other.words_[first / kWordBits], std::min(kWordBits, other.size_ - first));
}

void BitList::resize(Index size) {
  size_ = size;
  words_.resize(ceil_div(size, kWordBits));
  if (size % kWordBits > 0) words_.back() &= low_bits(size % kWordBits);
}

PatternBuilder::PatternBuilder(Shape shape, Shape block, std::optional<Index> groups)
    : shape_(shape), block_(block), groups_(groups) {
  checked_grid(shape, block, groups);
}

Pattern PatternBuilder::in_parts(Shape shape, Shape block, std::optional<Index> groups,
                                 const RowParts& parts,
                                 const std::function<void(PatternBuilder&, Range, int)>& add) {
  PatternBuilder whole(shape, block, groups);
  const Index grid_rows = ceil_div(shape.rows, block.rows);
  std::vector<std::optional<PatternBuilder>> made(parts.size());
  parts.run([&](Range rows, int thread, Index number) {
    PatternBuilder part(shape, block, groups);
    part.top_ = rows.begin % grid_rows * block.rows;
    part.is_part_ = true;
    part.indptr_.reserve(rows.size() + 1);
    add(part, rows, thread);
    made[number] = std::move(part);
  });
  Index blocks = 0;
  for (const auto& part : made) blocks += std::ssize(part->indices_);
  reserve_in_huge_pages(whole.indices_, blocks);
  reserve_in_huge_pages(whole.indptr_, groups.value_or(1) * grid_rows + 1);
  for (auto& part : made) {
    whole.append(*part);
    part.reset();
  }
  return whole.finish();
}

void PatternBuilder::append(const PatternBuilder& part) {
  const Index before = std::ssize(indices_);
  for (const Index end : std::span(part.indptr_).subspan(1)) indptr_.push_back(before + end);
  add_whole(part.indices_);
  if (part.flags_.size() == 0) return;
  flags_.resize(before);
  flags_.append(part.flags_);
  masks_.append(part.masks_);
}

void PatternBuilder::reserve(Index blocks) {
  indices_.reserve(blocks);
  // Far less than `blocks` may be used. So huge pages begin only after one huge page's worth, where
  // another can at most double the memory in use.
  constexpr Index kInAHugePage = kHugePage / sizeof(std::int32_t);
  if (blocks > kInAHugePage)
    prefer_huge_pages(indices_.data() + kInAHugePage,
                      (blocks - kInAHugePage) * sizeof(std::int32_t));
}

void PatternBuilder::add_block(Index column, bool is_partial) {
  if (is_partial) {
    if (std::ssize(indices_) - flags_.size() >= kWordBits) flags_.resize(std::ssize(indices_));
    const Index whole = std::ssize(indices_) - flags_.size();
    flags_.append(Word{1} << whole, whole + 1);
  }
  add_whole(column);
}

void PatternBuilder::add(Index column, BlockMask mask, IfEmpty if_empty) {
  if (mask.is_whole()) return add_whole(column);
  const Index area = block_.area();
  // The mask of a small block without padding is appended as one word.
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
  if (!is_part_) note_progress(block_.rows * (std::ssize(indices_) - indptr_.back()) + 1);
  indptr_.push_back(std::ssize(indices_));
  top_ = top_ + block_.rows < shape_.rows ? top_ + block_.rows : 0;
}

Pattern PatternBuilder::finish() {
  indptr_.resize(groups_.value_or(1) * ceil_div(shape_.rows, block_.rows) + 1,
                 std::ssize(indices_));
  indices_.shrink_to_fit();
  std::vector<Word> words;
  if (masks_.size() > 0) {
    flags_.resize(std::ssize(indices_));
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
  // Multiplying by this gathers the top bits of eight bytes in the top byte.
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
