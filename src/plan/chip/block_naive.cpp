#include "partition/balance.hpp"
#include "plan/chip/chunks.hpp"
#include "plan/chip/methods.hpp"

namespace tilemul {

Cutting cut_block_naive(const Slice& slice) {
  Cutting cutting = chunk_outputs(slice);
  const std::vector<int> tiles =
      deal_heaviest_first(work_of_tasks(slice, cutting), slice.target.tiles);
  for (std::size_t task = 0; task < tiles.size(); ++task) cutting.tasks[task].tile = tiles[task];
  cutting.homing = Homing::neediest;
  return cutting;
}

}  // namespace tilemul
