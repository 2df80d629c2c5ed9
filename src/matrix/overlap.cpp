#include "matrix/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "matrix/support.hpp"

namespace tilemul {
namespace {

// Decides whether Σ step·x = target has a solution in integers, each x within its own bounds.
class BoundedEquation {
 public:
  explicit BoundedEquation(Index target) : target_(target) {}

  void add_term(Index step, Index low, Index high) {
    target_ -= step * (step < 0 ? high : low);
    if (step == 0 || low == high) return;
    reach_ += std::abs(step) * (high - low);
    terms_[count_++] = {std::abs(step), high - low};
  }

  bool solvable() {
    if (target_ < 0 || target_ > reach_) return false;
    std::sort(terms_.begin(), terms_.begin() + count_,
              [](const Term& a, const Term& b) { return a.step > b.step; });
    merge_equal_steps();
    return search(0, target_, reach_);
  }

 private:
  struct Term {
    Index step;
    Index most;
  };

  void merge_equal_steps() {
    int kept = 0;
    for (int i = 0; i < count_; ++i) {
      if (kept > 0 && terms_[kept - 1].step == terms_[i].step) {
        terms_[kept - 1].most += terms_[i].most;
      } else {
        terms_[kept++] = terms_[i];
      }
    }
    count_ = kept;
  }

  // `reach` is the most that the terms from `first` on can sum to.
  bool search(int first, Index target, Index reach) {  // NOLINT(misc-no-recursion)
    if (first == count_) return target == 0;
    if (--budget_ < 0) return true;
    const Term& term = terms_[first];
    const Index rest = reach - term.step * term.most;
    // The last term may be the bytes within an element, so it is left out of the common divisor.
    Index divisor = term.step;
    for (int i = first + 1; i + 1 < count_; ++i) divisor = std::gcd(divisor, terms_[i].step);
    const Term& last = terms_[count_ - 1];
    if (target % divisor > last.step * last.most) return false;

    const Index lowest = target > rest ? ceil_div(target - rest, term.step) : 0;
    for (Index x = std::min(term.most, target / term.step); x >= lowest; --x) {
      if (search(first + 1, target - x * term.step, rest)) return true;
    }
    return false;
  }

  std::array<Term, 2 * kMaxRank + 1> terms_;
  int count_ = 0;
  Index target_;
  Index reach_ = 0;
  Index budget_ = Index{1} << 22;
};

}  // namespace

bool overlaps(const ConstView& a, const ConstView& b) {
  if (a.shape.product() == 0 || b.shape.product() == 0) return false;
  BoundedEquation equation(static_cast<Index>(reinterpret_cast<std::uintptr_t>(b.data) -
                                              reinterpret_cast<std::uintptr_t>(a.data)));
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1)
      equation.add_term(a.strides[axis] * size_of(a.dtype), 0, a.shape[axis] - 1);
  }
  for (int axis = 0; axis < b.rank(); ++axis) {
    if (b.shape[axis] > 1)
      equation.add_term(b.strides[axis] * size_of(b.dtype), 1 - b.shape[axis], 0);
  }
  equation.add_term(1, 1 - size_of(b.dtype), size_of(a.dtype) - 1);
  return equation.solvable();
}

bool overlaps_itself(const ConstView& view) {
  if (view.shape.product() == 0) return false;
  // Any two elements have a first axis on which their indices differ, and that difference can be
  // taken as positive.
  for (int first = 0; first < view.rank(); ++first) {
    if (view.shape[first] == 1) continue;
    BoundedEquation equation(0);
    equation.add_term(view.strides[first], 1, view.shape[first] - 1);
    for (int axis = first + 1; axis < view.rank(); ++axis) {
      equation.add_term(view.strides[axis], 1 - view.shape[axis], view.shape[axis] - 1);
    }
    if (equation.solvable()) return true;
  }
  return false;
}

}  // namespace tilemul
