#include "plan/block_choice.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "cpu/model/tiling.hpp"
#include "matrix/covering.hpp"
#include "matrix/grid.hpp"
#include "matrix/support.hpp"
#include "support/pages.hpp"
#include "support/progress.hpp"
#include "support/threads.hpp"

namespace tilemul {
namespace {

constexpr std::array<Index, 9> kSides{1, 2, 3, 4, 6, 8, 16, 32, 64};

CanonicalProblem square_problem(Shape shape, Index side, Index blocks, double locality) {
  return {.shape = shape,
          .block = {side, side},
          .grid = checked_grid(shape, {side, side}),
          .num_blocks = blocks,
          .locality = locality};
}

// Counts the blocks of size `side` that cover `fine`, without building their pattern. With a
// `stride`, it visits only one block row in so many, and the count is an estimate.
CanonicalProblem coarser_problem(const Pattern& fine, Index side, Index stride = 1) {
  const Index factor = side / fine.block().rows;
  const Divider coarse_column(factor);
  const Index columns = ceil_div(fine.shape().cols, side);
  const auto indptr = fine.indptr();
  const auto indices = fine.indices();

  // The number of the last block in each column. If columns outnumber blocks, this is a hash table
  // in which new blocks overwrite those of earlier rows.
  struct Seen {
    Index column : 29;
    Index block : 35;
  };
  static_assert(kMaxBlocksPerSide <= 1 << 28);
  const auto size = std::bit_ceil<std::uint64_t>(std::min(columns, 2 * fine.num_blocks()));
  const int bits = std::countr_zero(size);
  const auto slot_of = [&](std::int32_t column) {
    return (column + (column >> bits) * std::uint64_t{0x9e3779b1}) & (size - 1);
  };
  std::vector<Seen> table;
  // A table of so few columns stays in the L2 cache, and needs neither hashing nor prefetching.
  const bool is_near = columns <= std::min<Index>(static_cast<Index>(size), 1 << 15);
  std::vector<Index> lasts(is_near ? columns : 0, -kMaxSide);
  reserve_in_huge_pages(table, is_near ? 0 : static_cast<Index>(size));
  table.assign(is_near ? 0 : size, {-1, -1});
  const Index recent = recent_blocks(side);
  Index blocks = 0;
  Index local = 0;
  Index seen_entries = 0;
  for (Index row = stride / 2 * factor, rows = std::ssize(indptr) - 1; row < rows;
       row += factor * stride) {
    seen_entries += indptr[std::min(row + factor, rows)] - indptr[row];
    const Index first = blocks;
    std::span<const std::int32_t> above;
    for (Index fine_row = row; fine_row < std::min(row + factor, rows); ++fine_row) {
      const auto own = indices.subspan(indptr[fine_row], indptr[fine_row + 1] - indptr[fine_row]);
      // Skips a repeated row. The rows of one node of a mesh have the same columns.
      if (std::ranges::equal(own, std::exchange(above, own))) continue;
      if (is_near) {
        // The CPU cannot predict whether a block is new, so this loop has no branch.
        for (const std::int32_t each : own) {
          Index& last = lasts[coarse_column(each)];
          const auto is_new = static_cast<Index>(last < first);
          local += is_new & static_cast<Index>(blocks - last <= recent);
          last += (blocks - last) & -is_new;
          blocks += is_new;
        }
        continue;
      }
      for (Index at = indptr[fine_row]; at < indptr[fine_row + 1]; ++at) {
        constexpr Index kAhead = 32;
        const std::int32_t later = indices[std::min(at + kAhead, std::ssize(indices) - 1)];
        __builtin_prefetch(&table[slot_of(coarse_column(later))]);
        const std::int32_t column = coarse_column(indices[at]);
        std::uint64_t slot = slot_of(column);
        while (table[slot].block >= first && table[slot].column != column)
          slot = (slot + 1) & (size - 1);
        Seen& seen = table[slot];
        if (seen.block >= first) continue;
        local += blocks - seen.block <= recent && seen.column == column ? 1 : 0;
        seen = {column, blocks++};
      }
    }
  }
  if (stride > 1) {
    const double share = real(std::max<Index>(seen_entries, 1)) / real(fine.num_blocks());
    return square_problem(fine.shape(), side, std::llround(real(blocks) / share), 1);
  }
  return square_problem(fine.shape(), side, blocks, blocks == 0 ? 0 : real(local) / real(blocks));
}

// Counts the covering blocks from the entries alone, without an array over all block rows.
CanonicalProblem scattered_problem(const Entries& entries, Index side) {
  const Divider coarse(side);
  std::vector<std::pair<std::int32_t, std::int32_t>> blocks(entries.rows.size());
  for (std::size_t i = 0; i < blocks.size(); ++i)
    blocks[i] = {coarse(entries.rows[i]), coarse(entries.cols[i])};
  std::ranges::sort(blocks);
  note_progress(std::ssize(blocks));
  return square_problem(entries.shape, side, std::ranges::unique(blocks).begin() - blocks.begin(),
                        0);
}

double estimated_time(CanonicalProblem form, const Workload& workload) {
  form.dtype = workload.dtype;
  const auto cycles = [&](Index size) {
    const cpu::Tiling tiling = cpu::choose_tiling(form, workload.target, size, 1);
    // Near ties go to the larger block, which is quicker to plan. Supernodes must win clearly,
    // since an unbound product gathers their values on every call.
    const double halvings = std::log2(real(kSides.back()) / real(form.block.rows));
    return tiling.cycles * (1 + 0.015 * halvings) * (tiling.tallest_supernode > 1 ? 1.1 : 1);
  };
  if (workload.size) return cycles(*workload.size);
  const double vector_weight = size_of(workload.dtype) >= 8 ? 0.5 : 0.15;
  return std::pow(cycles(1), vector_weight) * std::pow(cycles(128), 1 - vector_weight);
}

// The cost of the zeros that fill blocks, beyond the arithmetic that the kernels' estimate counts.
// They make a product search its sums for NaN. They also cost a product with a vector memory
// traffic, once the values outgrow the last cache.
double fill_slowdown(const CanonicalProblem& form, double entries, const Workload& workload) {
  constexpr Index kLastCacheOverL2 = 32;
  const double stored = real(form.num_blocks) * real(form.block.area());
  if (stored <= entries) return 1;
  const bool is_wide = workload.size.value_or(1) >= 8;
  const bool is_far =
      stored * real(size_of(workload.dtype)) > real(kLastCacheOverL2 * workload.target.l2_bytes);
  return 1 + (is_wide ? 0.15 : is_far ? 0.7 : 0.06) * (1 - entries / stored);
}

// Samples about an eighth of a large matrix, in evenly spaced stretches of rows that cut no
// candidate's blocks. Returns none if the matrix is small, or if long rows would skew the sample.
template <class RowOf, class StartOf>
std::vector<Range> sampled_rows(Index count, const RowOf& row_of, const StartOf& start_of) {
  constexpr Index kStretches = 32;
  constexpr Index kCommonSide = 192;
  static_assert(std::ranges::all_of(kSides, [](Index side) { return kCommonSide % side == 0; }));
  if (count < 1 << 20) return {};
  const Index spacing = count / kStretches;
  std::vector<Range> stretches;
  for (Index middle = spacing / 2; std::ssize(stretches) < kStretches; middle += spacing) {
    const Range rows{row_of(middle - spacing / 20) / kCommonSide * kCommonSide,
                     (row_of(middle + spacing / 20) / kCommonSide + 1) * kCommonSide};
    if (start_of(rows.end) - start_of(rows.begin) > spacing / 4) return {};
    stretches.push_back(rows);
  }
  return stretches;
}

std::optional<Entries> sample_of(const Entries& ordered) {
  const auto start_of = [&](Index row) {
    return std::ranges::lower_bound(ordered.rows, row) - ordered.rows.begin();
  };
  const std::vector<Range> stretches = sampled_rows(
      std::ssize(ordered.rows), [&](Index at) { return ordered.rows[at]; }, start_of);
  if (stretches.empty()) return {};
  Entries sample{ordered.shape};
  for (const Range rows : stretches) {
    const Index begin = start_of(rows.begin);
    const Index end = start_of(rows.end);
    sample.rows.insert(sample.rows.end(), ordered.rows.begin() + begin, ordered.rows.begin() + end);
    sample.cols.insert(sample.cols.end(), ordered.cols.begin() + begin, ordered.cols.begin() + end);
  }
  return sample;
}

// The sampled stretches stacked into one pattern, or the whole pattern if there are none.
Pattern sample_of(const Pattern& elements) {
  const auto indptr = elements.indptr();
  const auto start_of = [&](Index row) { return indptr[std::min(row, elements.shape().rows)]; };
  const auto row_of = [&](Index at) {
    return std::ranges::upper_bound(indptr, at) - indptr.begin() - 1;
  };
  std::vector<Index> starts{0};
  std::vector<std::int32_t> indices;
  for (const Range rows : sampled_rows(elements.num_blocks(), row_of, start_of)) {
    for (Index row = rows.begin; row < rows.end; ++row)
      starts.push_back(std::ssize(indices) + start_of(row + 1) - start_of(rows.begin));
    indices.insert(indices.end(), elements.indices().begin() + start_of(rows.begin),
                   elements.indices().begin() + start_of(rows.end));
  }
  if (indices.empty()) return elements;
  const Shape shape{std::ssize(starts) - 1, elements.shape().cols};
  return Pattern::from_bsr(std::move(starts), std::move(indices), {1, 1}, shape);
}

class Survey {
 public:
  enum Extent : std::uint8_t { all_sides, possible_winners };

  // Each entry stands for `weight` entries of the whole matrix.
  Survey(const Entries& ordered, const Workload& workload, Extent extent, double weight = 1)
      : shape_(ordered.shape),
        workload_(workload),
        weight_(weight),
        entries_(weight * real(std::ssize(ordered.rows))) {
    checked_grid(shape_, {kSides.back(), kSides.back()});
    if (workload.size) check_size(*workload.size);
    if (real(longest_side()) > 0x1p22 + 16 * entries_) {
      count_scattered(ordered);
      return;
    }
    count_sides(extent, std::ssize(ordered.rows), [&](Index side) {
      return covering_pattern(ordered, {side, side});
    });
  }

  // Surveys a pattern of single elements, from a sample of its rows.
  Survey(const Pattern& elements, const Pattern& sample, const Workload& workload)
      : shape_(elements.shape()),
        workload_(workload),
        weight_(real(elements.num_blocks()) / real(std::max<Index>(sample.num_blocks(), 1))),
        entries_(real(elements.num_blocks())) {
    if (workload.size) check_size(*workload.size);
    count_sides(possible_winners, sample.num_blocks(), [&](Index /*side*/) { return sample; });
  }

  [[nodiscard]] const std::vector<BlockCandidate>& candidates() const { return candidates_; }

  [[nodiscard]] const BlockCandidate& best() const {
    return *std::ranges::min_element(candidates_, {}, &BlockCandidate::estimated_time);
  }

  [[nodiscard]] const Pattern* finest_under(Index side) const {
    const auto found = std::ranges::find_if(
        finest_, [&](const Pattern& pattern) { return side % pattern.block().rows == 0; });
    return found == finest_.end() ? nullptr : &*found;
  }

 private:
  [[nodiscard]] Index longest_side() const { return std::max(shape_.rows, shape_.cols); }

  template <class Covering>
  void count_sides(Extent extent, Index entries, const Covering& covering) {
    // Each thread counts the blocks of one side. A round's results may rule out later sides.
    const int threads = threads_for(entries);
    std::vector<Index> round;
    for (const Index side : kSides) {
      if (ceil_div(longest_side(), side) > kMaxBlocksPerSide) continue;
      if (extent == possible_winners && !may_win(side)) continue;
      if (finest_under(side) == nullptr) {
        finest_.push_back(covering(side));
        candidates_.push_back(candidate_of(canonical_form({.pattern = finest_.back()})));
        continue;
      }
      round.push_back(side);
      if (std::ssize(round) == threads) count(std::exchange(round, {}));
    }
    if (!round.empty()) count(round);
    std::ranges::sort(candidates_, {}, [](const BlockCandidate& each) { return each.block.rows; });
  }

  // For a matrix whose rows or columns are nearly all empty. Small blocks could spend gigabytes on
  // listing those, and large blocks on zeros.
  void count_scattered(const Entries& ordered) {
    for (const Index side : kSides) {
      if (ceil_div(longest_side(), side) <= kMaxBlocksPerSide)
        candidates_.push_back(candidate_of(scattered_problem(ordered, side)));
    }
    const auto bytes = [&](const BlockCandidate& each) {
      return ceil_div(longest_side(), each.block.rows) * Index{sizeof(Index)} +
             each.num_blocks * each.block.area() * size_of(workload_.dtype);
    };
    constexpr Index kHarmlessBytes = Index{1} << 27;
    const Index most = std::max(kHarmlessBytes, bytes(std::ranges::min(candidates_, {}, bytes)));
    std::erase_if(candidates_, [&](const BlockCandidate& each) { return bytes(each) > most; });
  }

  [[nodiscard]] BlockCandidate candidate_of(CanonicalProblem form) const {
    form.shape = shape_;
    form.grid = checked_grid(shape_, form.block);
    form.num_blocks = std::llround(real(form.num_blocks) * weight_);
    return {.block = form.block,
            .num_blocks = form.num_blocks,
            .estimated_time =
                estimated_time(form, workload_) * fill_slowdown(form, entries_, workload_)};
  }

  void count(const std::vector<Index>& sides) {
    const Index first = std::ssize(candidates_);
    candidates_.resize(first + sides.size());
    run_and_rethrow(static_cast<int>(sides.size()), [&](int number) {
      candidates_[first + number] =
          candidate_of(coarser_problem(*finest_under(sides[number]), sides[number]));
    });
    note_progress(finest_.front().num_blocks());
  }

  // At best, blocks of `side` are perfectly local, and as full as those of a side that divides it.
  [[nodiscard]] bool may_win(Index side) const {
    Index fewest = 0;
    for (const BlockCandidate& finer : candidates_) {
      if (side % finer.block.rows == 0)
        fewest = std::max(fewest, finer.num_blocks * finer.block.area() / (side * side));
    }
    if (fewest == 0) return true;
    if (estimated_time(square_problem(shape_, side, fewest, 1), workload_) >= best().estimated_time)
      return false;
    // A few block rows are enough to rule out a side that is far behind.
    constexpr Index kGlancedEntries = 2048;
    constexpr Index kFewestRows = 12;
    constexpr double kMargin = 1.15;
    const Pattern& fine = *finest_under(side);
    const Index stride = std::min(fine.num_blocks() / kGlancedEntries,
                                  ceil_div(fine.shape().rows, side) / kFewestRows) |
                         1;
    return stride == 1 || candidate_of(coarser_problem(fine, side, stride)).estimated_time <
                              kMargin * best().estimated_time;
  }

  Shape shape_;
  Workload workload_;
  double weight_;
  double entries_;
  std::vector<BlockCandidate> candidates_;
  // A pattern for each side that no other divides. That is only 1, unless the matrix is too long.
  std::vector<Pattern> finest_;
};

std::optional<Shape> block_from_sample(const Entries& ordered, const Workload& workload) {
  const std::optional<Entries> sample = sample_of(ordered);
  if (!sample) return {};
  const double weight = real(std::ssize(ordered.rows)) / real(std::ssize(sample->rows));
  return Survey(*sample, workload, Survey::possible_winners, weight).best().block;
}

}  // namespace

Choice chosen_block(const Entries& ordered, const Workload& workload) {
  if (const auto block = block_from_sample(ordered, workload)) return {*block};
  const Survey survey(ordered, workload, Survey::possible_winners);
  const Shape block = survey.best().block;
  const Pattern* fine = survey.finest_under(block.rows);
  if (fine == nullptr || fine->block() != block) return {block};
  return {block, *fine};
}

Shape chosen_block(const Pattern& elements, const Workload& workload) {
  return Survey(elements, sample_of(elements), workload).best().block;
}

std::vector<BlockCandidate> block_candidates(const Entries& entries, const Workload& workload) {
  Entries spare;
  std::vector<BlockCandidate> all =
      Survey(in_row_order(entries, spare), workload, Survey::all_sides).candidates();
  const Index distinct = all[0].block.rows == 1 ? all[0].num_blocks : std::ssize(entries.rows);
  for (BlockCandidate& each : all)
    each.fill = distinct == 0 ? 1 : real(distinct) / real(each.num_blocks * each.block.area());
  return all;
}

Shape choose_block(const Entries& entries, const Workload& workload) {
  Entries spare;
  return chosen_block(in_row_order(entries, spare), workload).block;
}

}  // namespace tilemul
