#pragma once

// What all SpMM kernels share.

#include "cpu/kernel.hpp"
#include "cpu/simd/register_tile.hpp"

namespace tilemul::cpu::kernels {

/// The address of a block's values. `block` counts the blocks in the order of their use.
[[gnu::always_inline]] static inline const std::byte* values_of(const SpmmArgs& args, Index block) {
  return args.values + (args.places != nullptr ? args.places[block] : block) * args.block_stride;
}

}  // namespace tilemul::cpu::kernels
