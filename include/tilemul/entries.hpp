#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

/// A matrix as a list of elements, in any order. Repeats add up; zeros count as stored.
struct Entries {
  Shape shape;
  std::vector<std::int32_t> rows{};
  std::vector<std::int32_t> cols{};
  std::vector<double> values{};
  /// For integers: a sum of repeats that float64 would round is then an error.
  bool exact_sums = false;
  /// Of a complex matrix, whose `values` are the real parts.
  std::optional<std::vector<double>> imaginary{};
};

}  // namespace tilemul
