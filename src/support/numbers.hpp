#pragma once

#include <cstddef>
#include <cstdint>

#include "tilemul/types.hpp"

namespace tilemul {

constexpr double real(Index value) { return static_cast<double>(value); }
constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index floor_div(Index value, Index divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}
constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

/// Cuts `whole` into `parts` nearly equal ranges, and returns number `index` of them.
constexpr Range even_part(Range whole, Index index, Index parts) {
  return {whole.begin + whole.size() * index / parts,
          whole.begin + whole.size() * (index + 1) / parts};
}

/// Divides by multiplying. The numbers are from 0 to 2³¹ − 1, and the divisor is at most 2¹⁰.
class Divider {
 public:
  explicit constexpr Divider(Index divisor) : factor_((std::uint64_t{1} << 63) / divisor + 1) {}

  constexpr std::int32_t operator()(std::int32_t value) const {
    const std::uint64_t doubled = 2 * static_cast<std::uint64_t>(value);
    return static_cast<std::int32_t>(__uint128_t{doubled} * factor_ >> 64);
  }

 private:
  std::uint64_t factor_;
};

template <class Container>
std::size_t bytes_of(const Container& container) {
  return container.size() * sizeof(typename Container::value_type);
}

}  // namespace tilemul
