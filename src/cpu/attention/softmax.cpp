// The softmax gathers each row from its blocks into a contiguous buffer, where the kept elements
// form a single run. So any block shape fills the vectors, and the output may be the input.

#include <cmath>
#include <limits>

#include "cpu/attention/attend.hpp"
#include "cpu/model/machine.hpp"
#include "cpu/runtime/epilogue_writer.hpp"
#include "cpu/runtime/team.hpp"
#include "cpu/runtime/workspace.hpp"
#include "matrix/grid.hpp"
#include "support/numbers.hpp"

namespace tilemul::cpu {
namespace {

template <class T>
class RowWorker {
 public:
  RowWorker(const SoftmaxCall& call, const Primitives& primitives, std::byte* values,
            std::byte* gradients)
      : call_(call),
        primitives_(primitives),
        masks_(Masks::of(call.pattern)),
        shape_(call.pattern.shape()),
        block_(call.pattern.block()),
        values_(values),
        gradients_(gradients) {}

  // Computes the rows that start within `units`. A unit of work is one row of one block.
  void run(Index matrix, Range units) const {
    const Index height = block_.rows;
    const auto starts = call_.pattern.indptr();
    Index block_row = std::ranges::upper_bound(starts, units.begin / height) - starts.begin() - 1;
    for (; starts[block_row] * height < units.end; ++block_row) {
      const Range blocks{starts[block_row], starts[block_row + 1]};
      for (Index row = 0; row < height && blocks.size() > 0; ++row) {
        const Index unit = blocks.begin * height + row * blocks.size();
        if (unit >= units.begin && unit < units.end) compute({matrix, blocks, row}, block_row);
      }
    }
  }

 private:
  struct Row {
    Index matrix;
    Range blocks;
    Index in_block;
  };

  [[nodiscard]] Range kept(const Row& row, Index block_row) const {
    const Index number = block_row % call_.pattern.grid().rows * block_.rows + row.in_block;
    if (number >= shape_.rows) return {};
    const auto own = call_.pattern.indices().subspan(row.blocks.begin, row.blocks.size());
    const auto count_before = [&](Index col) {
      const auto found = std::ranges::lower_bound(own, col / block_.cols);
      const bool is_cut = found != own.end() && *found == col / block_.cols;
      return (found - own.begin()) * block_.cols + (is_cut ? col % block_.cols : 0);
    };
    const Index end =
        count_before(call_.keep == Keep::lower ? std::min(shape_.cols, number + 1) : shape_.cols);
    return {call_.keep == Keep::upper ? std::min(end, count_before(number)) : 0, end};
  }

  // Views one row of the pattern as a matrix, with a row for each block.
  template <class Byte>
  [[nodiscard]] BasicMatrixRef<Byte> pieces(const StridedBatch<Byte>& values,
                                            const Row& row) const {
    BasicMatrixRef<Byte> first =
        values.at(call_.batch, row.matrix, row.blocks.begin).at(row.in_block, 0);
    first.row_stride = values.stride;
    return first;
  }

  [[nodiscard]] MatrixRef flat(std::byte* gathered) const {
    return {gathered, kDTypeOf<T>, block_.cols, 1};
  }

  void gather(const StridedBatch<const std::byte>& values, const Row& row,
              std::byte* gathered) const {
    primitives_.copy(pieces(values, row), flat(gathered), row.blocks.size(), block_.cols);
  }

  void fill_absent(const Row& row, std::byte* gathered, double value) const {
    const EpilogueWriter writer(primitives_, kDTypeOf<T>);
    for (Index i = 0; !masks_.empty() && i < row.blocks.size(); ++i) {
      writer.fill_absent(masks_[row.blocks.begin + i], row.in_block * block_.cols,
                         flat(gathered).at(i, 0), {1, block_.cols}, value);
    }
  }

  // Returns the total.
  T normalise(std::byte* scores, Index count) const {
    T maximum = -std::numeric_limits<T>::infinity();
    T total = 0;
    T factor = 0;
    const auto bytes = [](T& value) { return reinterpret_cast<std::byte*>(&value); };
    primitives_.softmax.absorb_row({scores, count, bytes(maximum), bytes(total), bytes(factor)});
    if (total == 0) return total;
    primitives_.apply_epilogue(
        {.sums = {scores}, .out = scores, .cols = count, .alpha = 1 / double{total}});
    return total;
  }

  void compute(const Row& row, Index block_row) const {
    const Range run = kept(row, block_row);
    const Index offset = run.begin * Index{sizeof(T)};
    gather(call_.input, row, values_);
    fill_absent(row, values_, call_.gradients ? 0 : -std::numeric_limits<double>::infinity());
    if (call_.gradients) {
      gather(*call_.gradients, row, gradients_);
      primitives_.softmax.differentiate_row(values_ + offset, gradients_ + offset, run.size());
    } else if (run.size() > 0) {
      // A NaN in the total reaches even the weights of zero.
      if (std::isnan(normalise(values_ + offset, run.size()))) fill_absent(row, values_, 0);
    }
    std::byte* result = call_.gradients ? gradients_ : values_;
    T* elements = reinterpret_cast<T*>(result);
    std::fill(elements, elements + run.begin, T{0});
    std::fill(elements + run.end, elements + row.blocks.size() * block_.cols, T{0});
    primitives_.copy(flat(result).as_const(), pieces(call_.out, row), row.blocks.size(),
                     block_.cols);
  }

  const SoftmaxCall& call_;
  const Primitives& primitives_;
  Masks masks_;
  Shape shape_;
  Shape block_;
  std::byte* values_;
  std::byte* gradients_;
};

template <class T>
void run_in(const SoftmaxCall& call, const Target& target, const Context& context) {
  const Shape block = call.pattern.block();
  const Index per_matrix = call.pattern.num_blocks() * block.rows;
  const Index units = call.batch.product() * per_matrix;
  if (units == 0) return;
  const Primitives& primitives = primitives_for(target.isa, kDTypeOf<T>);
  constexpr double kCyclesPerElement = 2;
  const Team team(kCyclesPerElement * real(units * block.cols), target, context);
  if (call.transposed) return run_column_softmax(call, primitives, team, context);
  WorkspaceLayout parts;
  const Index row_bytes = longest_row(call.pattern.indptr()) * block.cols * Index{sizeof(T)};
  parts.per_worker[kOperand] = row_bytes;
  parts.per_worker[kSums] = call.gradients ? row_bytes : 0;
  const Workspace workspace(parts, team.size(), 1, context);

  constexpr Index kSharesPerWorker = 8;
  const Index share = ceil_div(units, kSharesPerWorker * team.size());
  const auto queue = WorkQueue::of(ceil_div(units, share), workspace.queue(0), team.size());
  team.run([&](int number) {
    const RowWorker<T> worker(call, primitives, workspace.of_worker(number, kOperand),
                              workspace.of_worker(number, kSums));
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
