#include "plan/chip/chunks.hpp"

#include "support/numbers.hpp"

namespace tilemul {

Cutting chunk_outputs(const Slice& slice) {
  Cutting cutting{.pieces = slice.most_pieces, .order = identity_order(slice.num_blocks())};
  const Index longest =
      std::max<Index>(1, slice.num_blocks() * cutting.pieces /
                             (Index{slice.options.tasks_per_tile} * slice.target.tiles));
  const auto chunk = [&](Range sum, const auto& make_task) {
    const Index count = ceil_div(sum.size(), longest);
    for (Index i = 0; i < count; ++i) cutting.tasks.push_back(make_task(even_part(sum, i, count)));
  };
  if (slice.space.sampled) {
    for (Index block = 0; block < slice.num_blocks(); ++block) {
      chunk({0, cutting.pieces}, [&](Range pieces) { return Task{{block, block + 1}, pieces}; });
    }
  } else {
    const std::vector<Index>& starts = slice.rows.blocks.starts;
    for (Index row = 0; row < slice.rows.count(); ++row) {
      for (Index piece = 0; piece < cutting.pieces; ++piece) {
        chunk({starts[row], starts[row + 1]}, [&](Range blocks) {
          return Task{blocks, {piece, piece + 1}};
        });
      }
    }
  }
  cutting.details = {{"pieces", cutting.pieces},
                     {"tasks", std::ssize(cutting.tasks)},
                     {"most_units_per_task", longest}};
  return cutting;
}

std::vector<Index> work_of_tasks(const Slice& slice, const Cutting& cutting) {
  const std::vector<Index> boundaries =
      even_boundaries(slice.width, cutting.pieces, slice.options.grain);
  std::vector<Index> work;
  work.reserve(cutting.tasks.size());
  for (const Task& task : cutting.tasks) {
    work.push_back(task.blocks.size() *
                   (boundaries[task.pieces.end] - boundaries[task.pieces.begin]));
  }
  return work;
}

}  // namespace tilemul
