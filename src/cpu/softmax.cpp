// Each row of elements is gathered from its blocks into one contiguous row, in which the kept
// elements are a single run. So any block shape fills the vectors, and in place needs no care.
// The blocks of a transposed matrix lie far apart, so its rows first come together in bands.

#include "cpu/softmax.hpp"

#include <cstring>
#include <limits>

#include "cpu/machine.hpp"
#include "cpu/team.hpp"
#include "cpu/workspace.hpp"
#include "matrix/block_rows.hpp"
#include "matrix/scalar.hpp"
#include "plan/tiling.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {
namespace {

// Rows of one block row. A band of 16 takes a cache line from each stored row of a block.
struct Band {
  static constexpr Index kMostRows = 16;

  Index matrix;
  Range blocks;
  Range in_block;
};

// Calls move(an element in `values`, the same in `band_rows`), as bytes of the elements' size.
template <Index kSize, class Byte, class Move>
void move_band(const BlockRows& rows, const Band& band, BasicTile<Byte> values, Index block_stride,
               Tile band_rows, const Move& move) {
  // Enough cache misses in flight to hide the latency of memory.
  constexpr Index kBlocksAhead = 32;
  const Index* places = rows.places.data();
  const Index last = std::ssize(rows.places) - 1;
  const Index height = band.in_block.size();
  const Index width = rows.block.cols;
  const Index end = band.blocks.end;
  std::byte* near = band_rows.data;
  for (Index i = band.blocks.begin; i < end; ++i, near += width * kSize) {
    __builtin_prefetch(values.data +
                       places[std::min(i + kBlocksAhead, last)] * block_stride * kSize);
    Byte* far = values.data + places[i] * block_stride * kSize;
    if (height * width == 1) {
      move(far, near);
      continue;
    }
    for (Index row = 0; row < height; ++row) {
#pragma GCC unroll 4
      for (Index col = 0; col < width; ++col) {
        move(far + (row * values.row_stride + col * values.col_stride) * kSize,
             near + (row * band_rows.row_stride + col) * kSize);
      }
    }
  }
}

// The elements of one row in a band. The padding keeps the rows in different sets of the cache.
Index band_pitch(Index cols) { return cols + kCacheLine; }

Index widest_element(const SoftmaxCall& call) {
  return std::max(size_of(call.input.first.dtype), size_of(call.out.first.dtype));
}

template <class T>
class RowWorker {
 public:
  RowWorker(const SoftmaxCall& call, const BlockRows& rows, const KernelChoice& choice,
            const Workspace& workspace, int number)
      : call_(call),
        rows_(rows),
        choice_(choice),
        values_(workspace.of_worker(number, Demand::kOperand)),
        gradients_(workspace.of_worker(number, Demand::kSums)),
        bands_(workspace.of_worker(number, Demand::kValues)) {}

  // A matrix has a unit of work for each row of each block. Rows that start within `units` are
  // done.
  void run(Index matrix, Range units) const {
    const Index height = rows_.block.rows;
    const auto starts = rows_.starts;
    Index line =
        std::upper_bound(starts.begin(), starts.end(), units.begin / height) - starts.begin() - 1;
    for (; starts[line] * height < units.end; ++line) {
      const Range blocks{starts[line], starts[line + 1]};
      if (blocks.size() == 0) continue;
      const auto first_from = [&](Index unit) {
        if (unit <= blocks.begin * height) return Index{0};
        if (unit >= blocks.end * height) return height;
        return ceil_div(unit - blocks.begin * height, blocks.size());
      };
      const Index end = first_from(units.end);
      for (Index row = first_from(units.begin); row < end; row += Band::kMostRows) {
        compute({matrix, blocks, {row, std::min(end, row + Band::kMostRows)}}, line);
      }
    }
  }

 private:
  // The blocks of a band, in order.
  template <class Byte>
  struct Blocks {
    BasicTile<Byte> first;
    Index stride;

    // A matrix with a row for each block.
    [[nodiscard]] BasicTile<Byte> row(Index number) const {
      return {first.at(number, 0).data, first.dtype, stride, first.col_stride};
    }
  };

  [[nodiscard]] Range kept(Range blocks, Index number) const {
    if (number >= rows_.shape.rows) return {};
    const Index cols = rows_.shape.cols;
    const Index end =
        rows_.count_before(blocks, call_.keep == Keep::lower ? std::min(cols, number + 1) : cols);
    return {call_.keep == Keep::upper ? std::min(end, rows_.count_before(blocks, number)) : 0, end};
  }

  template <class Byte>
  [[nodiscard]] Blocks<Byte> in_place(const Stack<Byte>& values, const Band& band) const {
    const BasicTile<Byte> first = values.at(call_.batch, band.matrix, band.blocks.begin);
    return {first.at(band.in_block.begin, 0), values.stride};
  }

  // Between a transposed matrix and scratch memory: from an input, or to the output.
  template <class Byte>
  void move(const Stack<Byte>& values, const Band& band, const Tile& band_rows) const {
    const BasicTile<Byte> first =
        values.at(call_.batch, band.matrix, 0).transposed().at(band.in_block.begin, 0);
    visit_dtype(first.dtype, [&]<class Element>(Element) {
      move_band<sizeof(Element)>(rows_, band, first, values.stride, band_rows,
                                 [](Byte* far, std::byte* near) {
                                   if constexpr (std::is_const_v<Byte>) {
                                     std::memcpy(near, far, sizeof(Element));
                                   } else {
                                     std::memcpy(far, near, sizeof(Element));
                                   }
                                 });
    });
  }

  void normalise(std::byte* scores, Index count) const {
    T maximum = -std::numeric_limits<T>::infinity();
    T total = 0;
    T factor = 0;
    const auto bytes = [](T& value) { return reinterpret_cast<std::byte*>(&value); };
    choice_.sums->softmax.absorb_row({scores, count, bytes(maximum), bytes(total), bytes(factor)});
    if (total == 0) return;
    choice_.sums->finish(
        {scores, nullptr, nullptr, scores, count, 1 / double{total}, 0, Activation::none});
  }

  void compute(const Band& band, Index line) const {
    const Stack<const std::byte>& gradients = call_.gradients ? *call_.gradients : call_.input;
    if (!call_.transposed) {
      return compute(band, line, in_place(call_.input, band), in_place(gradients, band),
                     in_place(call_.out, band));
    }
    const Index width = rows_.block.cols;
    const Index pitch = band_pitch(band.blocks.size() * width);
    // Each has room for the wider of the two types, so a row of results can replace its input.
    const Index row_bytes = pitch * widest_element(call_);
    const auto rows_at = [&](Index row, DType dtype) {
      return Tile{bands_ + row * row_bytes, dtype, row_bytes / size_of(dtype), 1};
    };
    const Tile input = rows_at(0, call_.input.first.dtype);
    const Tile incoming = rows_at(call_.gradients ? band.in_block.size() : 0, input.dtype);
    const Tile out = rows_at(0, call_.out.first.dtype);
    move(call_.input, band, input);
    if (call_.gradients) move(gradients, band, incoming);
    compute(band, line, {input.as_const(), width}, {incoming.as_const(), width}, {out, width});
    move(call_.out, band, out);
  }

  void compute(const Band& band, Index line, const Blocks<const std::byte>& input,
               const Blocks<const std::byte>& incoming, const Blocks<std::byte>& out) const {
    const Index count = band.blocks.size();
    const Index width = rows_.block.cols;
    const Index first = line % rows_.per_group * rows_.block.rows + band.in_block.begin;
    const Tile values{values_, kDTypeOf<T>, width, 1};
    const Tile result{call_.gradients ? gradients_ : values_, kDTypeOf<T>, width, 1};
    const auto copy = choice_.kernels->copy;
    for (Index row = 0; row < band.in_block.size(); ++row) {
      const Range run = kept(band.blocks, first + row);
      const Index offset = run.begin * Index{sizeof(T)};
      copy(input.row(row), values, count, width);
      if (call_.gradients) {
        copy(incoming.row(row), result, count, width);
        choice_.sums->softmax.differentiate_row(values_ + offset, gradients_ + offset, run.size());
      } else if (run.size() > 0) {
        normalise(values_ + offset, run.size());
      }
      T* elements = reinterpret_cast<T*>(result.data);
      std::fill(elements, elements + run.begin, T{0});
      std::fill(elements + run.end, elements + count * width, T{0});
      copy(result.as_const(), out.row(row), count, width);
    }
  }

  const SoftmaxCall& call_;
  const BlockRows& rows_;
  const KernelChoice& choice_;
  std::byte* values_;
  std::byte* gradients_;
  std::byte* bands_;
};

template <class T>
void run_in(const SoftmaxCall& call, const Target& target, const Context& context) {
  const BlockRows rows(call.pattern, call.transposed);
  const Index per_matrix = call.pattern.num_blocks() * rows.block.rows;
  const Index units = call.batch.product() * per_matrix;
  if (units == 0) return;
  const KernelChoice choice = kernels_for(target.isa, kDTypeOf<T>);
  constexpr double kCyclesPerElement = 2;
  const Team team(useful_threads(kCyclesPerElement * real(units * rows.block.cols), target),
                  context);
  Demand demand;
  const Index longest = rows.longest() * rows.block.cols;
  const Index row_bytes = longest * Index{sizeof(T)};
  demand.per_worker[Demand::kOperand] = row_bytes;
  demand.per_worker[Demand::kSums] = call.gradients ? row_bytes : 0;
  if (call.transposed) {
    demand.per_worker[Demand::kValues] = (call.gradients ? 2 : 1) *
                                         std::min(rows.block.rows, Band::kMostRows) *
                                         band_pitch(longest) * widest_element(call);
  }
  const Workspace workspace(demand, team.size(), 1, context);

  constexpr Index kSharesPerWorker = 8;
  const Index share = ceil_div(units, kSharesPerWorker * team.size());
  const auto queue = WorkQueue::of(ceil_div(units, share), workspace.queue(0), team.size());
  team.run([&](int number) {
    const RowWorker<T> worker(call, rows, choice, workspace, number);
    queue.drain(number, [&](Index item) {
      const Range all{item * share, std::min(units, (item + 1) * share)};
      for (Index matrix = all.begin / per_matrix; matrix * per_matrix < all.end; ++matrix) {
        const Index first = matrix * per_matrix;
        worker.run(matrix,
                   {std::max<Index>(all.begin - first, 0), std::min(all.end - first, per_matrix)});
      }
    });
  });
}

}  // namespace

void run_softmax(const SoftmaxCall& call, const Target& target, const Context& context) {
  if (call.input.first.dtype == DType::float64) return run_in<double>(call, target, context);
  run_in<float>(call, target, context);
}

}  // namespace tilemul::cpu
