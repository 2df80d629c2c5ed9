#pragma once

#include <functional>
#include <vector>

#include "tilemul/pattern.hpp"

namespace tilemul {

/// Cuts rows into runs of about equal work, the *parts*, which threads take in turn.
class RowParts {
 public:
  using Body = std::function<void(Range rows, int thread, Index part)>;

  /// steps_before(row) is the work of all earlier rows, in elementary steps.
  RowParts(Index rows, const std::function<Index(Index)>& steps_before);
  static RowParts even(Index rows, Index steps_in_each = 1);
  /// Cuts the block rows of all groups into parts with about equally many stored elements.
  static RowParts of(const Pattern& pattern);

  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] Index size() const { return std::ssize(bounds_) - 1; }
  Range operator[](Index part) const { return {bounds_[part], bounds_[part + 1]}; }

  /// An exception, or an interrupt, ends the run once the parts that were begun are done.
  void run(const Body& body) const;

  template <class Function>
  void for_each(const Function& function) const {
    run([&](Range rows, int /*thread*/, Index /*part*/) { function(rows); });
  }

 private:
  std::vector<Index> bounds_{0};
  int threads_;
};

/// Gives each thread a run of block columns, for work that adds to columns. Every thread then reads
/// the bounds of every row, but none needs its own copy of the sums, and the sums keep their order.
void split_columns(const Pattern& pattern, const std::function<void(Range columns)>& body);

/// The numbers of the blocks that a block row has in some block columns.
inline Range blocks_within(const Index* indptr, const std::int32_t* indices, Index row,
                           Range columns) {
  const std::int32_t* first = indices + indptr[row];
  const std::int32_t* last = indices + indptr[row + 1];
  if (first == last || *first >= columns.end || last[-1] < columns.begin) return {};
  if (*first < columns.begin) first = std::lower_bound(first, last, columns.begin);
  if (last[-1] >= columns.end) last = std::lower_bound(first, last, columns.end);
  return {first - indices, last - indices};
}

}  // namespace tilemul
