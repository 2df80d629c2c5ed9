#pragma once

#include <vector>

#include "tilemul/view.hpp"

namespace tilemul::distributed {

/// A list of numbers stored as runs, so that a rank's share of a mesh takes very little memory.
class Selection {
 public:
  Selection() = default;
  explicit Selection(Range run) { add(run); }

  void add(Range run);
  void add(Index number) { add({number, number + 1}); }

  [[nodiscard]] Index size() const { return ends_.empty() ? 0 : ends_.back(); }
  [[nodiscard]] const std::vector<Range>& runs() const { return runs_; }
  [[nodiscard]] std::vector<Index> list() const;
  /// The position of `number`, or −1. The list must ascend.
  [[nodiscard]] Index find(Index number) const;
  /// Expands block numbers to element numbers, for a dimension of `side` elements.
  [[nodiscard]] Selection in_elements(Index block, Index side) const;

  template <class Body>
  void for_each(const Body& body) const {
    for (const Range run : runs_) {
      for (Index number = run.begin; number < run.end; ++number) body(number);
    }
  }

 private:
  std::vector<Range> runs_;
  /// The length of the list up to the end of each run.
  std::vector<Index> ends_;
};

/// Copies the `taken` items of `from`, in order, to the `placed` items of `to`. An *item* is a
/// slice along the first axis, with up to two axes. Both views have the same type and item shape.
void copy_items(const ConstView& from, const Selection& taken, const View& to,
                const Selection& placed);
/// Like copy_items(), but adds `factor` times each item. The type is float32 or float64.
void add_items(const ConstView& from, const Selection& taken, const View& to,
               const Selection& placed, double factor);

/// A vector becomes one column.
template <class Void>
BasicView<Void> as_columns(BasicView<Void> view) {
  if (view.rank() == 2) return view;
  view.shape.push_back(1);
  view.strides.push_back(1);
  return view;
}

inline Dims with_items(Dims shape, Index count) {
  shape[0] = count;
  return shape;
}

}  // namespace tilemul::distributed
