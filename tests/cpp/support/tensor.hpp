#pragma once

#include <memory>
#include <random>
#include <vector>

#include "tilemul/tilemul.hpp"

namespace tilemul::test {

using Random = std::mt19937_64;

inline constexpr std::array kAllDTypes{DType::float64, DType::float32, DType::float16,
                                       DType::bfloat16};

Index uniform(Random& random, Index least, Index most);
bool chance(Random& random, double probability);

template <class Choices>
auto pick(Random& random, const Choices& choices) {
  return choices[uniform(random, 0, std::ssize(choices) - 1)];
}

/// The same blocks, with random masks on some or all of them, from nearly full to empty.
Pattern with_random_masks(const Pattern& pattern, Random& random);

/// How the last two axes lie in memory. `one_row` and `one_column` have a stride of 0, so they suit
/// only dense inputs.
enum class Strides {
  row_major,
  column_major,
  padded,
  every_other,
  reversed,
  aligned_rows,
  one_row,
  one_column
};
inline constexpr std::array kAllStrides{Strides::row_major, Strides::column_major, Strides::padded,
                                        Strides::every_other, Strides::reversed};

/// The elements of a view in row-major order.
std::vector<double> elements_of(const ConstView& view);

/// An array that ends at a guard page, so that even a masked or unsanitised access past it is
/// fatal. Memory between its elements holds NaN.
class Tensor {
 public:
  Tensor(DType dtype, const Dims& shape, Strides strides = Strides::row_major);
  Tensor(DType dtype, const Dims& shape, const std::vector<double>& values);

  [[nodiscard]] const View& view() const { return view_; }
  [[nodiscard]] std::vector<double> elements() const { return elements_of(view_); }

  /// `position` counts in row-major order.
  void set(Index position, double value) const;
  void randomize(Random& random) const;
  [[nodiscard]] bool gaps_are_untouched() const;

 private:
  std::shared_ptr<std::byte> memory_;
  std::byte* start_ = nullptr;
  Index extent_ = 0;
  View view_;
};

}  // namespace tilemul::test
