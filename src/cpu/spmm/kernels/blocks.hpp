#pragma once

// What every kernel of sparse × dense starts from.

#include "cpu/kernel.hpp"
#include "cpu/simd/register_tile.hpp"

namespace tilemul::cpu::kernels {

/// The first value of a block, by its number in the order of use.
[[gnu::always_inline]] static inline const std::byte* values_of(const SpmmArgs& args, Index block) {
  return args.values + (args.places != nullptr ? args.places[block] : block) * args.block_stride;
}

}  // namespace tilemul::cpu::kernels
