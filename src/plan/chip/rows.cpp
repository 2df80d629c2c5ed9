#include "plan/chip/methods.hpp"

namespace tilemul {

Cutting cut_rows(const Slice& slice) {
  Cutting cutting{.order = identity_order(slice.num_blocks())};
  cutting.share_out({0, slice.num_blocks()}, 0, {0, slice.target.tiles},
                    slice.space.sampled ? std::span<const std::int32_t>() : slice.rows.of_block);
  return cutting;
}

}  // namespace tilemul
