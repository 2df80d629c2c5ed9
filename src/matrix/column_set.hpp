#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "matrix/masks.hpp"

namespace tilemul {

/// Collects the columns of one row, with repeats and in any order, and returns them sorted.
///
/// It is a bitmap of two levels. The lower has a bit for each column, and the upper a bit for each
/// lower word that is not zero, so reading back skips 4,096 absent columns at a step. Columns that
/// lie much further apart than that are listed and sorted instead. Either way, memory grows with
/// the row and not the matrix.
class ColumnSet {
 public:
  /// Starts a row of at most `count` columns. All must lie within `span`, which must not be empty.
  void begin(Range span, Index count) {
    origin_ = static_cast<std::int32_t>(span.begin / kWordBits * kWordBits);
    upper_words_ = (span.end - origin_ - 1) / kUpperSpan + 1;
    lists_ = upper_words_ > kWordsForAComparison * count;
    listed_ = 0;
    grow(columns_, (lists_ ? count : std::min(count, span.size())) + 1);
    if (lists_ || std::ssize(upper_) >= upper_words_) return;
    upper_.resize(upper_words_);
    used_upper_.resize(upper_words_);
    lower_.resize(upper_words_ * kWordBits);
    used_lower_.resize(upper_words_ * kWordBits + 1);
  }

  /// Adds the columns 64 × places[i] + j, for each bit j of words[i].
  void add_words(std::span<const std::int32_t> places, const Word* words) {
    if (lists_) {
      for (const std::int32_t place : places)
        listed_ = list_bits(*words++, place, columns_.data() + listed_) - columns_.data();
      return;
    }
    const std::int32_t origin = origin_ / kWordBits;
    for (const std::int32_t place : places) {
      const auto low = static_cast<std::uint32_t>(place - origin);
      lower_[low] |= *words++;
      upper_[low >> 6] |= Word{1} << (low & 63);
    }
  }

  /// Adds column_of(index) for each of the indices.
  template <class ColumnOf>
  void add(std::span<const std::int32_t> indices, const ColumnOf& column_of) {
    if (lists_) {
      for (const std::int32_t each : indices) columns_[listed_++] = column_of(each);
      return;
    }
    Word* const lower = lower_.data();
    Word* const upper = upper_.data();
    const std::int32_t origin = origin_;
    for (const std::int32_t each : indices) {
      const auto bit = static_cast<std::uint32_t>(column_of(each) - origin);
      lower[bit >> 6] |= Word{1} << (bit & 63);
      upper[bit >> 12] |= Word{1} << (bit >> 6 & 63);
    }
  }

  /// The columns, sorted and without repeats. The span is valid until the next begin().
  std::span<std::int32_t> finish() {
    std::int32_t* const first = columns_.data();
    if (lists_) {
      std::sort(first, first + listed_);
      return {first, std::unique(first, first + listed_)};
    }
    // Level by level, in loops whose lengths are known before they start.
    std::int32_t* const highs = used_upper_.data();
    Index used = 0;
    for (std::int32_t high = 0, end = upper_words_; high < end; ++high) {
      highs[used] = high;
      used += static_cast<Index>(upper_[high] != 0);
    }
    std::int32_t* last_low = used_lower_.data();
    for (const std::int32_t high : std::span(highs, used))
      last_low = list_bits(std::exchange(upper_[high], 0), high, last_low);
    std::int32_t* next = first;
    const std::int32_t origin = origin_ / kWordBits;
    for (const std::int32_t low : std::span(used_lower_.data(), last_low))
      next = list_bits(std::exchange(lower_[low], 0), origin + low, next);
    return {first, next};
  }

  /// How many columns one word of the upper level covers.
  static constexpr Index kUpperSpan = kWordBits * kWordBits;

 private:
  // Sorting costs about as much for each column as skipping this many empty words.
  static constexpr Index kWordsForAComparison = 16;

  // Lists the columns of the set bits. `bits` must not be zero. The first two take no branch, since
  // most words have no more, so this may write one place past the end that it returns.
  static std::int32_t* list_bits(Word bits, std::int32_t place, std::int32_t* to) {
    const auto left = static_cast<std::int32_t>(place * kWordBits);
    *to++ = left + __builtin_ctzll(bits);
    bits &= bits - 1;
    *to = left + __builtin_ctzll(bits | Word{1} << 63);
    to += static_cast<Index>(bits != 0);
    for (bits &= bits - 1; bits != 0; bits &= bits - 1) *to++ = left + __builtin_ctzll(bits);
    return to;
  }

  template <class T>
  static void grow(std::vector<T>& list, Index size) {
    if (std::ssize(list) < size) list.resize(size);
  }

  std::vector<Word> lower_;
  std::vector<Word> upper_;
  std::vector<std::int32_t> used_upper_;
  std::vector<std::int32_t> used_lower_;
  std::vector<std::int32_t> columns_;
  std::int32_t origin_ = 0;
  Index upper_words_ = 0;
  Index listed_ = 0;
  bool lists_ = false;
};

}  // namespace tilemul
