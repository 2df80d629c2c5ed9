#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

/// A matrix as a list of elements in any order: entry i is values[i] at (rows[i], cols[i]).
/// Repeated entries add up, and a listed zero counts as stored.
struct Entries {
  Shape shape;
  std::vector<std::int32_t> rows{};
  std::vector<std::int32_t> cols{};
  std::vector<double> values{};
  /// If true, it is an error when float64 would round the sum of repeated entries. Meant for
  /// integer data.
  bool exact_sums = false;
  /// The imaginary parts of a complex matrix. `values` then holds the real parts.
  std::optional<std::vector<double>> imaginary{};
};

}  // namespace tilemul
