#include <array>
#include <atomic>
#include <functional>
#include <numeric>

#include "cpu/spgemm/spgemm.hpp"
#include "matrix/column_set.hpp"
#include "matrix/pattern_builder.hpp"
#include "support/numbers.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {
namespace {

// Merging one column takes about as long as processing this many elements of an array.
constexpr Index kStepsOfAColumn = 2;

bool follows(std::span<const std::int32_t> row, std::span<const std::int32_t> above) {
  return std::ranges::equal(row, above, [](std::int32_t x, std::int32_t y) { return x == y + 1; });
}

/// Facts about B's rows, computed once because many rows of the result use each row.
struct Summands {
  explicit Summands(const SpgemmProblem& problem) : is_shifted(problem.b().indptr().size() - 1) {
    const BlockRows& b = problem.b_rows();
    RowParts::even(std::ssize(is_shifted), 4).for_each([&](Range rows) {
      for (Index row = std::max<Index>(rows.begin, 1); row < rows.end; ++row)
        is_shifted[row] = static_cast<std::uint8_t>(follows(b.columns(row), b.columns(row - 1)));
    });
    if (gains_from_words(problem)) pack(b, RowParts::even(std::ssize(is_shifted), 16));
  }

  /// Whether a row is the one above shifted one column right, as most are in a stencil.
  std::vector<std::uint8_t> is_shifted;
  /// If columns cluster, each row as bit masks of 64 columns. A word's place is its column / 64.
  std::vector<Index> starts;
  std::vector<std::int32_t> places;
  std::vector<Word> words;

 private:
  // Packing reads each column twice, and a word takes the memory of three columns.
  static bool gains_from_words(const SpgemmProblem& problem) {
    constexpr Index kFewestUses = 8;
    constexpr Index kSamples = 256;
    const auto indices = problem.b().indices();
    const Index count = std::ssize(indices);
    if (count < 2 || problem.products({0, problem.block_rows()}) < kFewestUses * count)
      return false;
    Index new_words = 0;
    for (Index sample = 0; sample < kSamples; ++sample) {
      const Index at = (count - 1) * sample / kSamples;
      new_words += static_cast<Index>(indices[at] >> 6 != indices[at + 1] >> 6);
    }
    return 3 * new_words < kSamples;
  }

  void pack(const BlockRows& b, const RowParts& parts) {
    const auto for_each_column = [&](const auto& visit) {
      parts.for_each([&](Range rows) {
        for (Index row = rows.begin; row < rows.end; ++row) {
          Index word = -1;
          std::int32_t place = -1;
          for (const std::int32_t column : b.columns(row)) {
            word += static_cast<Index>(std::exchange(place, column >> 6) != column >> 6);
            visit(row, word, column);
          }
        }
      });
    };
    starts.resize(is_shifted.size() + 1);
    for_each_column([&](Index row, Index word, std::int32_t) { starts[row + 1] = word + 1; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    places.resize(starts.back());
    words.resize(starts.back());
    for_each_column([&](Index row, Index word, std::int32_t column) {
      places[starts[row] + word] = column >> 6;
      words[starts[row] + word] |= Word{1} << (column & 63);
    });
  }
};

/// Finds the block columns in which pairs of blocks meet, for one block row after the other.
class RowMerger {
 public:
  RowMerger(const SpgemmProblem& problem, const Summands& summands)
      : problem_(problem),
        a_(problem.a_rows()),
        b_(problem.b_rows()),
        summands_(summands),
        cols_(problem.b().grid().cols) {}

  std::span<const std::int32_t> next(Index row) {
    const auto [a_row, b_first] = problem_.sources(row);
    const auto own = a_.columns(a_row);
    const auto above = std::exchange(above_, own);
    if (std::exchange(b_first_, b_first) == b_first) {
      if (follows(own, above) && std::ranges::all_of(own, [&](Index k) {
            return summands_.is_shifted[b_first_ + k] != 0;
          })) {
        for (std::int32_t& column : columns_) ++column;
        return columns_;
      }
      if (std::ranges::equal(own, above)) return columns_;
    }
    return columns_ = merge(own, problem_.products({row, row + 1}));
  }

 private:
  std::span<std::int32_t> merge(std::span<const std::int32_t> selected, Index count) {
    if (count == 0) return {};
    if (count <= kFewProducts && cols_ > ColumnSet::kUpperSpan) return merge_few(selected);
    // For a narrow matrix, scanning a few empty words is quicker than finding the row's ends.
    constexpr Index kFewColumns = 8 * ColumnSet::kUpperSpan;
    const Range span = cols_ <= kFewColumns ? Range{0, cols_} : span_of(selected);
    if (span.size() > kScatteredSpan) problem_.prefetch(selected, b_first_, nullptr, 0);
    set_.begin(span, count);
    for (const Index k : selected) {
      if (summands_.starts.empty()) {
        set_.add(b_.columns(b_first_ + k), std::identity());
      } else {
        const Index* ends = &summands_.starts[b_first_ + k];
        set_.add_words({summands_.places.data() + ends[0], summands_.places.data() + ends[1]},
                       summands_.words.data() + ends[0]);
      }
    }
    return set_.finish();
  }

  // Sorts by counting the smaller columns for each, which vectors do without a branch.
  std::span<std::int32_t> merge_few(std::span<const std::int32_t> selected) {
    using Four = std::int32_t __attribute__((vector_size(16)));
    if (cols_ > kScatteredSpan) problem_.prefetch(selected, b_first_, nullptr, 0);
    std::array<Four, kFewProducts / 4 + 1> fours;  // NOLINT(*-member-init)
    auto* const listed = reinterpret_cast<std::int32_t*>(fours.data());
    Index count = 0;
    for (const Index k : selected) {
      for (const std::int32_t column : b_.columns(b_first_ + k)) listed[count++] = column;
    }
    std::fill_n(listed + count, 4, kMaxSide);
    few_.fill(-1);
    for (Index first = 0; first < count; first += 4) {
      Four smaller{};
      for (Index other = 0; other < count; ++other) smaller -= listed[other] < fours[first / 4];
      for (int lane = 0; lane < 4; ++lane) few_[smaller[lane]] = listed[first + lane];
    }
    // Repeated columns have left gaps.
    Index kept = 0;
    for (Index at = 0; at < count; ++at) {
      few_[kept] = few_[at];
      kept += static_cast<Index>(few_[at] >= 0);
    }
    return std::span(few_).first(kept);
  }

  [[nodiscard]] Range span_of(std::span<const std::int32_t> selected) const {
    Range span{kMaxSide, 0};
    for (const Index k : selected) {
      const auto columns = b_.columns(b_first_ + k);
      if (columns.empty()) continue;
      span = {std::min<Index>(span.begin, columns.front()),
              std::max<Index>(span.end, columns.back() + 1)};
    }
    return span;
  }

  const SpgemmProblem& problem_;
  BlockRows a_;
  BlockRows b_;
  const Summands& summands_;
  Index cols_;
  static constexpr Index kFewProducts = 40;
  std::array<std::int32_t, kFewProducts + 1> few_{};
  ColumnSet set_;
  std::span<const std::int32_t> above_;
  Index b_first_ = -1;
  std::span<std::int32_t> columns_;
};

/// Multiplies the masks of a block row's pairs of blocks, as boolean matrices. A whole block's mask
/// includes its padding, which is harmless: inside the result it sets only bits that real elements
/// set too, and the builder cuts off the rest.
class MaskMultiplier {
 public:
  static bool fits_words(const SpgemmProblem& problem) {
    return std::max({problem.a().block().area(), problem.b().block().area(),
                     problem.block().area()}) <= kWordBits;
  }

  /// Whether a word has room for one *layer* for each step k of the sum. A layer is as large as the
  /// result's mask; A's repeats its column k, and B's its row k. Two masks then multiply with one
  /// `&`.
  static bool fits_layers(const SpgemmProblem& problem) {
    return problem.block().area() * problem.a().block().cols <= kWordBits;
  }

  /// A word for each of B's blocks: its mask, in layers if they fit.
  static std::vector<Word> words_of_b(const SpgemmProblem& problem) {
    const Masks masks = problem.b_rows().masks;
    const Shape block = problem.block();
    const Index depth = problem.a().block().cols;
    const bool has_layers = fits_layers(problem);
    Word row_starts = 0;
    for (Index i = 0; i < block.rows; ++i) row_starts |= Word{1} << (i * block.cols);
    std::vector<Word> words(problem.b().num_blocks());
    RowParts::even(std::ssize(words), 4).for_each([&](Range numbers) {
      for (Index number = numbers.begin; number < numbers.end; ++number) {
        const Word mask = masks[number].run(0, depth * block.cols);
        Word word = has_layers ? 0 : mask;
        for (Index k = 0; has_layers && k < depth; ++k) {
          // NOLINTNEXTLINE(clang-analyzer-core.BitwiseShift): all layers fit in a word.
          const Word row = mask >> (k * block.cols) & low_bits(block.cols);
          word |= row * row_starts << (k * block.area());
        }
        words[number] = word;
      }
    });
    return words;
  }

  /// `b_words` is words_of_b(), or empty unless fits_words().
  MaskMultiplier(const SpgemmProblem& problem, const std::vector<Word>& b_words)
      : problem_(problem),
        a_(problem.a_rows()),
        b_(problem.b_rows()),
        b_words_(b_words),
        block_(problem.block()),
        depth_(problem.a().block().cols),
        has_layers_(fits_layers(problem)),
        row_words_(ceil_div(block_.cols, kWordBits)) {}

  void add_row(Index row, std::span<const std::int32_t> columns, PatternBuilder& builder) {
    if (columns.empty()) return;
    index(columns);
    const bool is_small = !b_words_.empty();
    const Index words = is_small ? 1 : block_.rows * row_words_;
    bits_.assign(std::ssize(columns) * words, 0);
    is_whole_.assign(is_small ? 0 : columns.size(), 0);
    const auto [a_row, b_first] = problem_.sources(row);
    for (Index number = a_.indptr[a_row]; number < a_.indptr[a_row + 1]; ++number) {
      const Range partners = b_.blocks(b_first + a_.indices[number]);
      is_small ? multiply_words(a_.masks[number], partners)
               : multiply_rows(a_.masks[number], partners);
    }
    for (Index slot = 0; slot < std::ssize(columns); ++slot) {
      const Word* own = &bits_[slot * words];
      if (is_small) {
        Word mask = *own;
        for (Index k = 1; has_layers_ && k < depth_; ++k) mask |= *own >> (k * block_.area());
        builder.add(columns[slot], BlockMask{&mask, 0}, PatternBuilder::drop);
      } else if (is_whole_[slot] != 0) {
        builder.add_whole(columns[slot]);
      } else {
        builder.add(columns[slot], [&](Index i, Index j, Index /*count*/) {
          return own[i * row_words_ + j / kWordBits];
        });
      }
    }
  }

 private:
  // A longer table would not fit the L2 cache, so wider rows use a binary search.
  static constexpr Index kLongestTable = Index{1} << 17;

  void index(std::span<const std::int32_t> columns) {
    columns_ = columns;
    const Index span = columns.back() - columns.front() + 1;
    has_table_ = span <= kLongestTable;
    if (!has_table_) return;
    if (std::ssize(table_) < span) table_.resize(span);
    for (std::int32_t slot = 0; slot < std::ssize(columns); ++slot)
      table_[columns[slot] - columns.front()] = slot;
  }

  [[nodiscard]] Index slot_of(std::int32_t column) const {
    return has_table_ ? table_[column - columns_.front()]
                      : std::ranges::lower_bound(columns_, column) - columns_.begin();
  }

  // Spread a column of A to one bit at the start of each row, and an integer multiplication by a
  // row of B gives their outer product.
  void multiply_words(BlockMask mask, Range partners) {
    const Index cols = block_.cols;
    const Index depth = depth_;
    const Word a = mask.run(0, block_.rows * depth);
    std::array<Word, kWordBits> spread;  // NOLINT(*-member-init)
    for (Index k = 0; k < depth; ++k) {
      spread[k] = 0;
      for (Index i = 0; i < block_.rows; ++i) spread[k] |= (a >> (i * depth + k) & 1) << (i * cols);
    }
    if (has_layers_) {
      Word layers = 0;
      for (Index k = 0; k < depth; ++k) layers |= spread[k] * low_bits(cols) << (k * block_.area());
      for (Index number = partners.begin; number < partners.end; ++number)
        bits_[slot_of(b_.indices[number])] |= layers & b_words_[number];
      return;
    }
    const auto times = [&, row = low_bits(cols)](Word b) {
      Word product = 0;
      for (Index k = 0; k < depth; ++k) product |= spread[k] * (b >> (k * cols) & row);
      return product;
    };
    const Word whole = low_bits(depth * cols);
    const Word times_whole = times(whole);
    for (Index number = partners.begin; number < partners.end; ++number) {
      const Word b = b_words_[number];
      bits_[slot_of(b_.indices[number])] |= b == whole ? times_whole : times(b);
    }
  }

  void multiply_rows(BlockMask a, Range partners) {
    for (Index number = partners.begin; number < partners.end; ++number) {
      const Index slot = slot_of(b_.indices[number]);
      const BlockMask b = b_.masks[number];
      if (a.is_whole() && b.is_whole()) is_whole_[slot] = 1;
      for (Index word = 0; is_whole_[slot] == 0 && word < row_words_; ++word) {
        const Index left = word * kWordBits;
        for (Index first = 0; first < depth_; first += kWordBits) {
          const Index count = std::min(kWordBits, depth_ - first);
          std::array<Word, kWordBits> b_rows;  // NOLINT(*-member-init)
          for (Index k = 0; k < count; ++k)
            b_rows[k] =
                b.run((first + k) * block_.cols + left, std::min(kWordBits, block_.cols - left));
          for (Index i = 0; i < block_.rows; ++i) {
            Word sum = 0;
            for (Word ks = a.run(i * depth_ + first, count); ks != 0; ks &= ks - 1)
              sum |= b_rows[__builtin_ctzll(ks)];
            bits_[(slot * block_.rows + i) * row_words_ + word] |= sum;
          }
        }
      }
    }
  }

  const SpgemmProblem& problem_;
  BlockRows a_;
  BlockRows b_;
  const std::vector<Word>& b_words_;
  Shape block_;
  Index depth_;
  bool has_layers_;
  Index row_words_;
  std::span<const std::int32_t> columns_;
  bool has_table_ = false;
  std::vector<std::int32_t> table_;
  std::vector<Word> bits_;
  std::vector<std::uint8_t> is_whole_;
};

// Whether count(row) adds up to more than `most`. The threads stop as soon as it does.
template <class MakeCounter>
bool adds_up_to_more(const RowParts& parts, Index most, const MakeCounter& make_counter) {
  std::atomic<Index> total{0};
  parts.for_each([&](Range rows) {
    auto count = make_counter();
    Index own = 0;
    for (Index row = rows.begin; row < rows.end && total <= most - own; ++row) own += count(row);
    total += own;
  });
  return total > most;
}

}  // namespace

BlockRows::BlockRows(const Pattern& pattern)
    : indptr(pattern.indptr().data()),
      indices(pattern.indices().data()),
      masks(Masks::of(pattern)),
      group_step(pattern.groups() ? pattern.grid().rows : 0) {}

SpgemmProblem::SpgemmProblem(const Pattern& a, const Pattern& b)
    : a_(a),
      b_(b),
      a_rows_(a),
      b_rows_(b),
      a_end_(a.indices().data() + a.num_blocks()),
      grid_rows_(a.grid().rows) {
  checked_grid(shape(), block(), groups());
  const Index rows = groups().value_or(1) * grid_rows_;
  reserve_in_huge_pages(products_before_, rows + 1);
  products_before_.resize(rows + 1);
  RowParts::even(rows, 1 + a.num_blocks() / std::ssize(a.indptr())).for_each([&](Range part) {
    for (Index row = part.begin; row < part.end; ++row) {
      const auto [a_row, b_first] = sources(row);
      Index count = 0;
      for (const Index k : a_rows_.columns(a_row)) count += b_rows_.blocks(b_first + k).size();
      products_before_[row + 1] = count;
    }
  });
  std::partial_sum(products_before_.begin(), products_before_.end(), products_before_.begin());
}

RowParts SpgemmProblem::parts(Index steps_of_a_product) const {
  return {block_rows(), [&](Index row) { return products_before_[row] * steps_of_a_product; }};
}

bool has_more_blocks(const SpgemmProblem& problem, Index most) {
  const Index rows = problem.block_rows();
  if (std::min(problem.products({0, rows}), rows * problem.b().grid().cols) <= most) return false;
  // A result row is no shorter than any row of B that it adds. That refuses an outer product early.
  const auto longest_term = [&](Index row) {
    const auto [a_row, b_first] = problem.sources(row);
    Index longest = 0;
    for (const Index k : problem.a_rows().columns(a_row))
      longest = std::max(longest, problem.b_rows().blocks(b_first + k).size());
    return longest;
  };
  if (adds_up_to_more(RowParts::even(rows), most, [&] { return longest_term; })) return true;
  const Summands summands(problem);
  return adds_up_to_more(problem.parts(kStepsOfAColumn), most, [&] {
    return [merger = RowMerger(problem, summands)](Index row) mutable {
      return std::ssize(merger.next(row));
    };
  });
}

Pattern product_pattern(const SpgemmProblem& problem) {
  const Summands summands(problem);
  const bool has_masks = problem.has_masks();
  const bool has_words = has_masks && MaskMultiplier::fits_words(problem);
  const std::vector<Word> b_words =
      has_words ? MaskMultiplier::words_of_b(problem) : std::vector<Word>();
  const auto add = [&](PatternBuilder& builder, Range rows, int /*thread*/) {
    RowMerger merger(problem, summands);
    MaskMultiplier multiplier(problem, b_words);
    builder.reserve(std::min(problem.products(rows), rows.size() * problem.b().grid().cols));
    for (Index row = rows.begin; row < rows.end; ++row, builder.end_row())
      has_masks ? multiplier.add_row(row, merger.next(row), builder)
                : builder.add_whole(merger.next(row));
  };
  const Index steps = kStepsOfAColumn + (has_masks ? problem.a().block().cols : 0);
  return PatternBuilder::in_parts(problem.shape(), problem.block(), problem.groups(),
                                  problem.parts(steps), add);
}

}  // namespace tilemul::cpu
