#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <numeric>
#include <span>
#include <utility>

#include "matrix/covering.hpp"
#include "matrix/support.hpp"
#include "support/pages.hpp"
#include "support/progress.hpp"
#include "support/threads.hpp"

// Sorts entries by a radix sort: first into bands of rows, and then each band while it is in the
// cache.

namespace tilemul {
namespace {

struct Entry {
  std::int32_t row;
  std::int32_t col;
  double value;
};

std::uint64_t place_of(std::int32_t row, std::int32_t col) {
  return static_cast<std::uint64_t>(row) << 32 | static_cast<std::uint64_t>(col);
}

bool comes_before(const Entry& a, const Entry& b) {
  return place_of(a.row, a.col) < place_of(b.row, b.col);
}

// Refuses invalid entries, and returns whether they are already in order.
bool check(const Entries& entries) {
  const Index count = std::ssize(entries.rows);
  if (std::ssize(entries.cols) != count || std::ssize(entries.values) != count) {
    fail<ShapeError>("entries has ", count, " rows, ", entries.cols.size(), " columns and ",
                     entries.values.size(), " values; expected as many of each");
  }
  if (entries.imaginary && std::ssize(*entries.imaginary) != count) {
    fail<ShapeError>("entries has ", count, " values, but ", entries.imaginary->size(),
                     " imaginary parts");
  }
  std::uint64_t previous = 0;
  Index falls = 0;
  for (Index i = 0; i < count; ++i) {
    const std::int32_t row = entries.rows[i];
    const std::int32_t col = entries.cols[i];
    if (row < 0 || row >= entries.shape.rows || col < 0 || col >= entries.shape.cols) {
      fail<PatternError>("the index (", row, ", ", col, ") is out of range for a ", entries.shape,
                         " matrix");
    }
    falls += place_of(row, col) < previous ? 1 : 0;
    previous = place_of(row, col);
  }
  return falls == 0;
}

// Sorts the entries of 2^bits rows. The result lasts until the next call.
class BandSorter {
 public:
  explicit BandSorter(int bits) : rows_(Index{1} << bits) {}

  std::span<const Entry> operator()(std::span<Entry> band) {
    if (rows_ > 8 * std::ssize(band)) {
      std::ranges::stable_sort(band, comes_before);
      return band;
    }
    ends_.assign(rows_, 0);
    for (const Entry& entry : band) ++ends_[entry.row & (rows_ - 1)];
    std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), Index{0});
    sorted_.resize(band.size());
    for (const Entry& entry : band) sorted_[ends_[entry.row & (rows_ - 1)]++] = entry;
    for (auto at = sorted_.begin();
         (at = std::is_sorted_until(at, sorted_.end(), comes_before)) != sorted_.end();) {
      const Index row = at->row & (rows_ - 1);
      at = sorted_.begin() + ends_[row];
      std::stable_sort(sorted_.begin() + (row == 0 ? 0 : ends_[row - 1]), at, comes_before);
    }
    return sorted_;
  }

 private:
  Index rows_;
  std::vector<Index> ends_;
  std::vector<Entry> sorted_;
};

void sort_into(const Entries& entries, Entries& sorted) {
  // Few enough bands that the end of each stays in the cache while they are filled.
  constexpr int kBandBits = 9;
  constexpr Index kBands = Index{1} << kBandBits;
  const Index count = std::ssize(entries.rows);
  const auto last_row = static_cast<std::uint64_t>(entries.shape.rows - 1);
  const int bits = std::bit_width(last_row >> kBandBits);
  const int threads = threads_for(count);

  // For each thread, where its next entry of each band goes.
  std::vector<Index> next(threads * kBands);
  const auto for_each_entry = [&](const auto& visit) {
    run_and_rethrow(threads, [&](int thread) {
      Index* const own = &next[thread * kBands];
      for (Index i = count * thread / threads, end = count * (thread + 1) / threads; i < end; ++i)
        visit(i, own[entries.rows[i] >> bits]);
    });
    note_progress(count);
  };
  for_each_entry([](Index, Index& counted) { ++counted; });
  std::vector<Index> starts{0};
  for (Index band = 0, total = 0; band < kBands; ++band) {
    for (int thread = 0; thread < threads; ++thread)
      total += std::exchange(next[thread * kBands + band], total);
    starts.push_back(total);
  }
  // NOLINTNEXTLINE(*-avoid-c-arrays): a vector would be cleared first.
  const auto banded = std::make_unique_for_overwrite<Entry[]>(count);
  prefer_huge_pages(banded.get(), count * Index{sizeof(Entry)});
  for_each_entry([&](Index i, Index& place) {
    banded[place++] = {entries.rows[i], entries.cols[i], entries.values[i]};
  });

  const auto make_room = [count](auto& list) {
    reserve_in_huge_pages(list, count);
    list.resize(count);
  };
  sorted.shape = entries.shape;
  sorted.exact_sums = entries.exact_sums;
  make_room(sorted.rows);
  make_room(sorted.cols);
  make_room(sorted.values);
  std::atomic<Index> next_band{0};
  run_and_rethrow(threads, [&](int) {
    BandSorter sorter(bits);
    for (Index band = next_band++; band < kBands; band = next_band++) {
      Index at = starts[band];
      for (const Entry& entry : sorter({banded.get() + at, banded.get() + starts[band + 1]})) {
        sorted.rows[at] = entry.row;
        sorted.cols[at] = entry.col;
        sorted.values[at++] = entry.value;
      }
    }
  });
}

}  // namespace

const Entries& in_row_order(const Entries& entries, Entries& spare) {
  if (check(entries)) return entries;  // NOLINT(*-return-const-ref-from-parameter)
  spare.imaginary = entries.imaginary;
  if (spare.imaginary) {
    // The sort is stable, so the real and the imaginary parts end up in the same order.
    Entries parts{entries.shape, entries.rows, entries.cols, *std::move(spare.imaginary)};
    sort_into(parts, parts);
    spare.imaginary = std::move(parts.values);
  }
  sort_into(entries, spare);
  return spare;
}

}  // namespace tilemul
