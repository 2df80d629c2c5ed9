// The kernels that prepare a grouped product, and that finish one with partial blocks.

#include "cuda/kernels/entry_points.hpp"
#include "cuda/kernels/reduce.hpp"

namespace tilemul::cuda {
namespace {

// Binary search for the last of 0 … count − 1 where `is_reached` holds. It must hold on a prefix.
template <class Predicate>
TILEMUL_DEVICE Index last_reached(Index count, const Predicate& is_reached) {
  Index first = 0;
  while (count > 1) {
    const Index half = count / 2;
    first += is_reached(first + half) ? half : 0;
    count -= half;
  }
  return first;
}

struct GroupStarts {
  using Args = GroupStartsArgs;
  static constexpr int kThreads = kWarp;
  static constexpr int kSharedBytes = 0;

  static TILEMUL_DEVICE void run(const Args& args, Place /*place*/) {
    const GroupEnds& ends = args.ends;
    int before = 0;
    for (Index first = 0; first < ends.count; first += kWarp) {
      const Index expert = first + lane_index();
      const Index at = lesser(expert, ends.count - 1) * ends.stride;
      const Index given = ends.is_64_bit ? static_cast<const std::int64_t*>(ends.data)[at]
                                         : static_cast<const std::int32_t*>(ends.data)[at];
      // A running maximum by butterfly shuffles. `all` is the maximum of the lanes combined so far.
      int running = greater(bounded(given, static_cast<int>(args.rows)), before);
      int all = running;
      for (int bit = 1; bit < kWarp; bit *= 2) {
        const int other = shuffle_xor(all, bit);
        if ((lane_index() & bit) != 0) running = greater(running, other);
        all = greater(all, other);
      }
      before = all;
      if (expert < ends.count) args.starts[expert + 1] = running;
    }
    if (lane_index() != 0) return;
    args.starts[0] = 0;
    args.starts[ends.count + 1] = static_cast<std::int32_t>(args.rows);
  }
};

struct GroupSegments {
  using Args = GroupSegmentsArgs;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kSharedBytes = 0;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const BlockRowList& list = args.block_rows;
    const Index number = place.x * kThreads + thread_index();
    if (number == 0) *args.entry = {0, 0};
    if (number >= args.slots * list.per_group) return;
    const Index slot = number / list.per_group;
    const auto row = static_cast<std::int32_t>(number % list.per_group);

    const auto first_slot = [&](Index group) { return group + args.starts[group] / args.panel; };
    const Index expert = args.panel == 0 ? slot : last_reached(args.experts + 1, [&](Index group) {
      return first_slot(group) <= slot;
    });
    Range rows{args.starts[expert], args.starts[expert + 1]};
    if (args.panel != 0) {
      rows.begin = lesser(rows.begin + (slot - first_slot(expert)) * args.panel, rows.end);
      rows.end = lesser(rows.begin + args.panel, rows.end);
    }
    Segment segment{.block_row = row,
                    .from = static_cast<std::int32_t>(rows.begin),
                    .to = static_cast<std::int32_t>(rows.end)};
    if (expert == args.experts) {
      // Rows that belong to no expert get an empty sum, through a destination without the bias.
      segment.sink = Sink::add;
    } else {
      segment.block_row += static_cast<std::int32_t>(expert * list.per_group);
      const std::int32_t stored = args.has_groups ? segment.block_row : row;
      segment.begin = list.starts == nullptr ? 0 : list.starts[stored];
      segment.end = list.starts == nullptr ? 1 : list.starts[stored + 1];
    }
    args.segments[number] = segment;
  }
};

template <class Sum>
struct GroupRepair {
  using Args = GroupRepairArgs;
  static constexpr int kThreads = kProductThreads;
  static constexpr int kSharedBytes = 0;

  static TILEMUL_DEVICE void run(const Args& args, Place place) {
    const ProductArgs& product = args.product;
    const Destination& to = product.destination(Sink::write);
    const Index number = place.x * kThreads + thread_index();
    const Index row = number % product.shape.rows;
    const Index token = number / product.shape.rows;
    if (token >= args.starts[args.experts]) return;
    const MatrixRef out = to.matrices.first.at(row, token);
    if (!std::isnan(load<Sum>(out))) return;

    const Index expert =
        last_reached(args.experts, [&](Index group) { return args.starts[group] <= token; });
    const Index block_row =
        (args.has_groups ? expert * product.block_rows_per_group : 0) + row / product.block.rows;
    Sum sum = Reduce<Sum>::sum_present(product, {.block_row = static_cast<std::int32_t>(block_row)},
                                       expert, static_cast<int>(row % product.block.rows), token);
    if (to.bias.data != nullptr)
      sum += load<Sum>(to.bias.shifted(expert * product.groups.bias_stride).at(row, 0));
    store(out, sum);
  }
};

}  // namespace

Kernel<GroupStartsArgs> group_starts_kernel() { return kernel_of<GroupStarts>(); }
Kernel<GroupSegmentsArgs> group_segments_kernel() { return kernel_of<GroupSegments>(); }

Kernel<GroupRepairArgs> group_repair_kernel(DType sum) {
  return sum == DType::float64 ? kernel_of<GroupRepair<double>>() : kernel_of<GroupRepair<float>>();
}

}  // namespace tilemul::cuda
