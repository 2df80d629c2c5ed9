#pragma once

// For dot products of bytes on CPUs without such an instruction: widens the even and the odd bytes
// to 16 bits.

#include <cstdint>

#include "cpu/simd/vectors.hpp"

namespace tilemul::cpu::simd {
namespace {

template <class Ints>
struct BytePairs {
  using Shorts = kernels::VectorOf<std::int16_t, sizeof(Ints)>;
  using Words = kernels::VectorOf<std::uint16_t, sizeof(Ints)>;

  explicit BytePairs(Ints bytes) : even(Shorts(Words(bytes) << 8) >> 8), odd(Shorts(bytes) >> 8) {}

  Shorts even;
  Shorts odd;
};

}  // namespace
}  // namespace tilemul::cpu::simd
