#pragma once

// Decides which weights dropout zeroes, by a hash of each weight's place. So the backward pass
// needs no stored mask, and every back end, tile and number of threads drops the same weights.

#include <cstdint>

#include "tilemul/types.hpp"

namespace tilemul {

/// Hashes a 32-bit word, or a vector of them. Each bit of the result depends on all bits of the
/// word.
template <class Words>
static constexpr Words scrambled(Words bits) {
  bits = (bits ^ bits >> 16U) * 0x7feb352dU;
  bits = (bits ^ bits >> 15U) * 0x846ca68bU;
  return bits ^ bits >> 16U;
}

/// A weight stays if scrambled(its query's code ^ its key's code) is at least the threshold.
struct Dropout {
  std::uint32_t threshold = 0;
  /// Multiplies the weights that stay.
  double factor = 1;
  std::uint64_t seed = 0;

  [[nodiscard]] constexpr bool is_on() const { return factor != 1; }

  [[nodiscard]] constexpr std::uint32_t code_of_head(Index sequence, Index head) const {
    return then(then(then(then(0x9e3779b9U, seed >> 32U), seed), sequence), head);
  }
  static constexpr std::uint32_t code_of_query(std::uint32_t head, Index query) {
    return then(head, query);
  }
  [[nodiscard]] constexpr std::uint32_t code_of_key(Index key) const {
    return then(static_cast<std::uint32_t>(seed >> 32U), key);
  }

 private:
  static constexpr std::uint32_t then(std::uint32_t code, std::uint64_t number) {
    return scrambled(code + static_cast<std::uint32_t>(number) * 0x9e3779b1U + 1);
  }
};

}  // namespace tilemul
