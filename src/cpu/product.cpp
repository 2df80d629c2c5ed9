#include "cpu/product.hpp"

#include "matrix/grid.hpp"

namespace tilemul::cpu {

ProductExecutor::ProductExecutor(const Problem& problem, const Target& target,
                                 const Schedule& schedule, const Tiling& tiling)
    : problem_(problem),
      target_(target),
      schedule_(schedule),
      frame_(frame_of(problem)),
      tiling_(tiling),
      sum_(sum_type(problem.dtype)),
      lanes_(target.vector_bytes / size_of(sum_)),
      choice_(kernels_for(target.isa, problem.dtype)),
      store_(choice_, sum_),
      feed_(frame_, tiling_, choice_),
      layout_(problem, schedule, tiling_),
      agenda_(schedule, layout_.task_outputs, layout_.absorbed),
      cycles_per_column_(choose_tiling(frame_, target, problem.size, 1).cycles /
                         static_cast<double>(std::max<Index>(problem.size, 1))) {}

std::size_t ProductExecutor::memory_bytes() const {
  return layout_.memory_bytes() + agenda_.memory_bytes();
}

bool ProductExecutor::affords_packing(Index size) const {
  if (tiling_.vector_path || size <= tiling_.vectors * lanes_) return false;
  // Scratch memory stays below the size of the dense operands, of which a shared copy may take one.
  const Index rows = frame_.shape.rows + (tiling_.packs ? frame_.shape.cols : 0);
  constexpr Index kSpareBytes = Index{2} << 20;
  return (layout_.num_blocks * feed_.block_bytes() - kSpareBytes) / size / frame_.groups <
         rows * size_of(sum_);
}

ProductExecutor::Widths ProductExecutor::widths(Index size) const {
  Widths widest;
  for (const Task& task : schedule_.tasks) {
    const Index width = schedule_.extent(task.pieces, size).size();
    widest.task = std::max(widest.task, width);
    if (task.sink == Sink::partial) widest.partial = std::max(widest.partial, width);
  }
  return widest;
}

Demand ProductExecutor::demand(Index size, const Widths& widths, bool stages_dense,
                               Packing packing) const {
  const Index unit = size_of(sum_);
  const Index row_bytes = tiling_.vectors * (tiling_.vector_path ? unit : target_.vector_bytes);
  const auto whole = [&](Index rows) { return Dims{frame_.groups, rows, size, unit}.product(); };
  Demand demand;
  demand.per_worker[Demand::kOperand] = units(layout_.panel_lines * frame_.block.cols) * row_bytes;
  demand.per_worker[Demand::kValues] =
      packing == Packing::by_step ? layout_.step_blocks * feed_.block_bytes() : 0;
  demand.per_worker[Demand::kSums] = layout_.band_lines * frame_.block.rows * row_bytes;
  demand.once = packing == Packing::once ? layout_.num_blocks * feed_.block_bytes() : 0;
  demand.per_matrix[Demand::kStaged] = stages_dense ? whole(units(frame_.shape.cols)) : 0;
  demand.per_matrix[Demand::kPartials] =
      agenda_.num_slots() * frame_.block.rows * widths.partial * size_of(*problem_.partial_dtype);
  demand.per_matrix[Demand::kCarry] = agenda_.has_adds() ? whole(frame_.shape.rows) : 0;
  return demand;
}

std::size_t ProductExecutor::workspace_bytes(Index size) const {
  const auto bytes = [&](Packing packing) {
    return demand(size, widths(size), !tiling_.packs, packing).bytes(target_.tiles);
  };
  return std::max(bytes(Packing::by_step), affords_packing(size) ? bytes(Packing::once) : 0);
}

void ProductExecutor::pack_into(std::byte* packed, const Stack<const std::byte>& values,
                                const Dims& batch, const Team& team) const {
  const Index steps = std::ssize(layout_.steps);
  team.split(batch.product() * steps, [&](int /*worker*/, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const Step& step = layout_.steps[i % steps];
      feed_.pack(
          values.at(batch, i / steps, 0), values.stride, layout_, step,
          packed + (i / steps * layout_.num_blocks + step.blocks.begin) * feed_.block_bytes());
    }
  });
}

Array ProductExecutor::pack(const Stack<const std::byte>& values, const Dims& batch) const {
  Dims shape = batch;
  for (const Index extent : {layout_.num_blocks, frame_.block.rows, frame_.block.cols})
    shape.push_back(extent);
  Array packed = Array::uninitialized(feed_.dtype(), shape);
  const Context context;
  const Team team(real(shape.product()) / 4, target_, context);
  pack_into(static_cast<std::byte*>(packed.view().data), values, batch, team);
  return packed;
}

Array ProductExecutor::unpack(const Array& packed) const {
  const Dims batch = packed.view().shape.without_last(3);
  Array values = Array::uninitialized(problem_.dtype, values_shape(batch, problem_.pattern));
  const Shape block = problem_.pattern.block();
  const Tile first{static_cast<std::byte*>(values.view().data), problem_.dtype, block.cols, 1};
  const auto* from = static_cast<const std::byte*>(packed.view().data);
  for (Index matrix = 0; matrix < batch.product(); ++matrix) {
    for (const Index place : std::span(layout_.places).first(layout_.num_blocks)) {
      feed_.unpack(from, first.shifted((matrix * frame_.num_blocks + place) * block.area()));
      from += feed_.block_bytes();
    }
  }
  return values;
}

}  // namespace tilemul::cpu
