#include "distributed/selection.hpp"

#include <algorithm>

#include "matrix/scalar.hpp"
#include "matrix/support.hpp"

namespace tilemul::distributed {
namespace {

// Calls body(first of a, first of b, count) for stretches that are consecutive in both.
template <class Body>
void zip(const Selection& a, const Selection& b, const Body& body) {
  auto next = b.runs().begin();
  Range right;
  for (Range left : a.runs()) {
    while (left.size() > 0) {
      if (right.size() == 0) right = *next++;
      const Index count = std::min(left.size(), right.size());
      body(left.begin, right.begin, count);
      left.begin += count;
      right.begin += count;
    }
  }
}

bool is_row_major(const ConstView& view) {
  return has_strides(view, row_major_strides(view.shape));
}

template <class T, class Combine>
void combine_items(const ConstView& from, const Selection& taken, const View& to,
                   const Selection& placed, const Combine& combine) {
  const auto* source = static_cast<const T*>(from.data);
  auto* target = static_cast<T*>(to.data);
  const auto padded = [](Dims dims, Index fill) {
    while (dims.size() < 3) dims.push_back(fill);
    return dims;
  };
  const Dims shape = padded(from.shape, 1);
  const Index width = shape[1] * shape[2];
  if (width == 0) return;
  if (is_row_major(from) && is_row_major(to)) {
    return zip(taken, placed, [&](Index first, Index place, Index count) {
      for (Index i = 0; i < count * width; ++i) {
        combine(source[first * width + i], target[place * width + i]);
      }
    });
  }
  const Dims in = padded(from.strides, 0);
  const Dims out = padded(to.strides, 0);
  zip(taken, placed, [&](Index first, Index place, Index count) {
    for (Index item = 0; item < count; ++item) {
      for (Index i = 0; i < shape[1]; ++i) {
        for (Index j = 0; j < shape[2]; ++j) {
          combine(source[(first + item) * in[0] + i * in[1] + j * in[2]],
                  target[(place + item) * out[0] + i * out[1] + j * out[2]]);
        }
      }
    }
  });
}

}  // namespace

void Selection::add(Range run) {
  if (run.size() == 0) return;
  if (runs_.empty() || runs_.back().end != run.begin) {
    ends_.push_back(size());
    runs_.push_back(run);
  }
  runs_.back().end = run.end;
  ends_.back() += run.size();
}

std::vector<Index> Selection::list() const {
  std::vector<Index> numbers;
  numbers.reserve(size());
  for_each([&](Index number) { numbers.push_back(number); });
  return numbers;
}

Index Selection::find(Index number) const {
  const auto run =
      std::ranges::partition_point(runs_, [&](Range each) { return each.end <= number; });
  if (run == runs_.end() || run->begin > number) return -1;
  return ends_[run - runs_.begin()] - (run->end - number);
}

Selection Selection::in_elements(Index block, Index side) const {
  Selection elements;
  for (const Range run : runs_) elements.add({run.begin * block, std::min(run.end * block, side)});
  return elements;
}

void copy_items(const ConstView& from, const Selection& taken, const View& to,
                const Selection& placed) {
  visit_dtype(from.dtype, [&]<class T>(T) {
    combine_items<T>(from, taken, to, placed, [](const T& value, T& place) { place = value; });
  });
}

void add_items(const ConstView& from, const Selection& taken, const View& to,
               const Selection& placed, double factor) {
  const auto add = [factor]<class T>(T value, T& place) {
    place += static_cast<T>(factor) * value;
  };
  if (from.dtype == DType::float64) return combine_items<double>(from, taken, to, placed, add);
  combine_items<float>(from, taken, to, placed, add);
}

}  // namespace tilemul::distributed
