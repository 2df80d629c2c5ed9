#pragma once

#include <vector>

#include "tilemul/view.hpp"

namespace tilemul::distributed {

/// A list of numbers, kept as runs, so that a mesh's share takes no room to speak of.
class Selection {
 public:
  Selection() = default;
  explicit Selection(Range run) { add(run); }

  void add(Range run);
  void add(Index number) { add({number, number + 1}); }

  [[nodiscard]] Index size() const { return ends_.empty() ? 0 : ends_.back(); }
  [[nodiscard]] const std::vector<Range>& runs() const { return runs_; }
  [[nodiscard]] std::vector<Index> list() const;
  /// Where `number` is in a list that ascends, or −1.
  [[nodiscard]] Index find(Index number) const;
  /// The elements of these blocks, on a side of `side` elements.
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

/// A view's *items* lie along its first axis, and have up to two more. These take the selected ones
/// of `from` in turn to those of `to`, which has the same type and item shape.
void copy_items(const ConstView& from, const Selection& taken, const View& to,
                const Selection& placed);
/// Adds `factor` times each, in float32 or float64.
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
