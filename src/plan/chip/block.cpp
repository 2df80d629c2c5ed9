// The methods block and block-naive: two ways to place tasks that each sum a few units of one
// output.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "partition/balance.hpp"
#include "plan/chip/methods.hpp"
#include "support/numbers.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

// Cuts each output's sum into even tasks of at most (a tile's units ÷ tasks_per_tile) units. The
// tasks are listed output after output, and all start on tile 0.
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

// Blocks × columns of each task.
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

// The vertices are the tasks, followed by the blocks of the two inputs. A net joins each block of
// each operand to the tasks that use it. An output has no vertex, since it goes with its tasks. A
// net's weight is the cost of cutting it, so the volume is proportional to the bytes exchanged.
class GraphBuilder {
 public:
  GraphBuilder(const Slice& slice, const Cutting& cutting)
      : slice_(slice),
        space_(slice.space),
        cutting_(cutting),
        widths_(slice.widths(cutting.pieces)) {
    for (int operand = 0; operand < 3; ++operand) {
      const Part part = space_.operands[operand];
      first_net_[part] = std::ssize(bytes_);
      for (Index piece = 0; piece < (part == kBlock ? 1 : cutting.pieces); ++piece) {
        const Index width = widths_[piece];
        bytes_.insert(bytes_.end(), count_of(part),
                      operand == 2 ? space_.partial_bytes(width) : space_.bytes(part, width));
      }
    }
  }

  [[nodiscard]] Hypergraph build() const {
    Hypergraph graph{.vertex_weights = vertex_weights(), .net_weights = bytes_};
    Index unit = 0;
    for (const Index bytes : bytes_) unit = std::gcd(unit, bytes);
    unit = std::max(unit, sum_of(bytes_) >> 40);
    for (Index& weight : graph.net_weights) weight = ceil_div(weight, unit);

    // Net n is counted at index n + 2, so that filling in the pins leaves its start at index n.
    std::vector<Index>& starts = graph.net_starts;
    starts.assign(bytes_.size() + 2, 0);
    for_each_pin([&](Index net, Index /*vertex*/) { ++starts[net + 2]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    graph.pins.resize(starts.back());
    for_each_pin([&](Index net, Index vertex) {
      graph.pins[starts[net + 1]++] = static_cast<std::int32_t>(vertex);
    });
    starts.pop_back();
    return graph;
  }

  [[nodiscard]] Range vertices_of(Part input) const {
    const Index first = std::ssize(cutting_.tasks) + first_net_[input];
    return {first, first + count_of(input) * (input == kBlock ? 1 : cutting_.pieces)};
  }

 private:
  [[nodiscard]] Index count_of(Part part) const {
    return part == kBlock ? slice_.num_blocks() : slice_.lines(part).count();
  }
  [[nodiscard]] Index num_inputs() const { return first_net_[space_.operands[2]]; }

  // A task is one row in one piece, or one block in some pieces: so no pin comes twice.
  template <class Body>
  void for_each_pin(const Body& body) const {
    for (Index number = 0; number < std::ssize(cutting_.tasks); ++number) {
      note_progress(cutting_.tasks[number].blocks.size());
      const auto [blocks, pieces] =
          std::pair(cutting_.tasks[number].blocks, cutting_.tasks[number].pieces);
      const auto join = [&](Part part, Index block, Index piece) {
        body(first_net_[part] + piece * count_of(part) + slice_.lines(part).of_block[block],
             number);
      };
      for (Index piece = pieces.begin; piece < pieces.end; ++piece) join(kRow, blocks.begin, piece);
      for (Index block = blocks.begin; block < blocks.end; ++block) {
        body(first_net_[kBlock] + block, number);
        for (Index piece = pieces.begin; piece < pieces.end; ++piece) join(kCol, block, piece);
      }
    }
    for (Index input = 0; input < num_inputs(); ++input)
      body(input, std::ssize(cutting_.tasks) + input);
  }

  // A vertex weighs its share of the memory and of the work, mixed by `memory_cycle_ratio`.
  [[nodiscard]] std::vector<Index> vertex_weights() const {
    constexpr double kTotal = 0x1p32;
    std::vector<Index> bytes;
    bytes.reserve(cutting_.tasks.size() + num_inputs());
    for (const Task& task : cutting_.tasks)
      bytes.push_back(space_.partial_bytes(widths_[task.pieces.begin]));
    bytes.insert(bytes.end(), bytes_.begin(), bytes_.begin() + num_inputs());
    std::vector<Index> weights = work_of_tasks(slice_, cutting_);
    weights.resize(bytes.size());
    const double ratio = slice_.options.memory_cycle_ratio;
    const double per_byte = kTotal * ratio / real(sum_of(bytes));
    const double per_work = kTotal * (1 - ratio) / real(sum_of(weights));
    for (std::size_t vertex = 0; vertex < weights.size(); ++vertex) {
      weights[vertex] =
          std::llround(per_byte * real(bytes[vertex]) + per_work * real(weights[vertex]));
    }
    return weights;
  }

  const Slice& slice_;
  const Space& space_;
  const Cutting& cutting_;
  std::vector<Index> widths_;
  // Each Part's first net; and for each net, the bytes of one copy of its block.
  std::array<Index, 3> first_net_{};
  std::vector<Index> bytes_;
};

}  // namespace

Cutting cut_block(const Slice& slice) {
  Cutting cutting = chunk_outputs(slice);
  const GraphBuilder builder(slice, cutting);
  const Hypergraph graph = builder.build();
  const std::vector<int> tiles =
      slice.options.partitioner(graph, {slice.target.tiles, kMethodTolerance, slice.options.seed});
  for (std::size_t task = 0; task < cutting.tasks.size(); ++task)
    cutting.tasks[task].tile = tiles[task];
  for (const Part input : std::span(slice.space.operands).first(2)) {
    const Range vertices = builder.vertices_of(input);
    cutting.homes[input].assign(tiles.begin() + vertices.begin, tiles.begin() + vertices.end);
  }
  cutting.details["vertices"] = graph.num_vertices();
  cutting.details["nets"] = graph.num_nets();
  cutting.details["pins"] = std::ssize(graph.pins);
  return cutting;
}

Cutting cut_block_naive(const Slice& slice) {
  Cutting cutting = chunk_outputs(slice);
  const std::vector<int> tiles =
      deal_heaviest_first(work_of_tasks(slice, cutting), slice.target.tiles);
  for (std::size_t task = 0; task < tiles.size(); ++task) cutting.tasks[task].tile = tiles[task];
  cutting.homing = Homing::neediest;
  return cutting;
}

}  // namespace tilemul
