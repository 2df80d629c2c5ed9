#include "cpu/spmm/executor.hpp"

#include "backend/operands.hpp"
#include "matrix/grid.hpp"

namespace tilemul::cpu {

SpmmExecutor::SpmmExecutor(const Problem& problem, const Target& target, const Schedule& schedule,
                           const Tiling& tiling)
    : problem_(problem),
      target_(target),
      schedule_(schedule),
      form_(canonical_form(problem)),
      tiling_(tiling),
      kernel_(*tiling.kernel),
      sum_(sum_type(problem.dtype)),
      lanes_(target.vector_bytes / size_of(sum_)),
      primitives_(primitives_for(target.isa, problem.dtype)),
      writer_(primitives_, sum_),
      packer_(form_, kernel_, primitives_,
              // int8 needs no masks: absent values are zero, and never meet an infinity.
              tiling.is_int8() ? Masks{} : Masks::of(problem.pattern)),
      layout_(problem, schedule, tiling_),
      fill_check_(problem.pattern),
      phases_(schedule, layout_.task_outputs, layout_.absorbed),
      cycles_per_column_(choose_tiling(form_, target, problem.size, 1).cycles /
                         real(std::max<Index>(problem.size, 1))) {
  require(kernel_.arithmetic);
  if (tiling_.is_int8()) quantizer_.emplace(form_, tiling_, primitives_, layout_.panel_cols);
}

std::size_t SpmmExecutor::memory_bytes() const {
  return layout_.memory_bytes() + fill_check_.memory_bytes() + phases_.memory_bytes();
}

bool SpmmExecutor::affords_packing(Index size) const {
  if (tiling_.by_column() || size <= tiling_.vectors * lanes_) return false;
  // Scratch memory stays below the size of the dense operand and the output together. Without
  // packed panels, a shared copy of the operand may need the operand's part of that.
  const Index rows = form_.shape.rows + (tiling_.packs ? form_.shape.cols : 0);
  constexpr Index kSpareBytes = Index{2} << 20;
  return (layout_.num_blocks * packer_.block_bytes() - kSpareBytes) / size / form_.groups <
         rows * size_of(sum_);
}

SpmmExecutor::Widths SpmmExecutor::widths(Index size) const {
  Widths widest;
  for (const Task& task : schedule_.tasks) {
    const Index width = schedule_.extent(task.pieces, size).size();
    widest.task = std::max(widest.task, width);
    if (task.sink == Sink::partial) widest.partial = std::max(widest.partial, width);
  }
  return widest;
}

WorkspaceLayout SpmmExecutor::parts(Index size, const Widths& widths, bool stages_dense,
                                    PackTime packing) const {
  const Index unit = size_of(sum_);
  const Index row_bytes = tiling_.vectors * (tiling_.by_column() ? unit : target_.vector_bytes);
  const auto whole = [&](Index rows) { return Dims{form_.groups, rows, size, unit}.product(); };
  WorkspaceLayout parts;
  if (tiling_.fills_slabs()) {
    parts.per_worker[kOperand] = ceil_div(std::min(widths.task, tiling_.vectors), kTokensTogether) *
                                 quantizer_->group_bytes();
    parts.per_worker[kValues] = layout_.slabs.largest_band_bytes();
    parts.per_worker[kSums] = kSlabTokens * kSlabSumsStride;
  } else {
    parts.per_worker[kOperand] =
        (quantizer_ ? quantizer_->panel_rows() : units(layout_.panel_cols * form_.block.cols)) *
        row_bytes;
    parts.per_worker[kValues] = layout_.step_blocks * packer_.block_bytes();
    parts.per_worker[kSums] = layout_.band_rows * form_.block.rows * row_bytes;
  }
  if (packing != PackTime::by_step && !tiling_.compresses) parts.per_worker[kValues] = 0;
  parts.per_worker[kSpare] = packer_.masks().empty() ? 0 : parts.per_worker[kSums];
  if (quantizer_) {
    parts.per_worker[kSpare] =
        std::max(quantizer_->scratch_bytes(), weight_sums_bytes(layout_.step_segments));
  }
  parts.once = packing == PackTime::once ? layout_.num_blocks * packer_.block_bytes() : 0;
  parts.per_matrix[kStaged] = stages_dense ? whole(units(form_.shape.cols)) : 0;
  parts.per_matrix[kPartials] =
      phases_.num_slots() * form_.block.rows * widths.partial * size_of(*problem_.partial_dtype);
  parts.per_matrix[kCarry] = phases_.has_adds() ? whole(form_.shape.rows) : 0;
  return parts;
}

std::size_t SpmmExecutor::workspace_bytes(Index size) const {
  const auto bytes = [&](PackTime packing) {
    return parts(size, widths(size), !tiling_.packs, packing).bytes(target_.tiles);
  };
  return std::max(bytes(PackTime::by_step), affords_packing(size) ? bytes(PackTime::once) : 0);
}

SpmmArgs SpmmExecutor::block_args() const {
  const auto [rows, cols] = form_.block;
  SpmmArgs args{};
  args.rows = static_cast<int>(rows);
  args.depth = static_cast<int>(quantizer_ ? units_of_block(cols) : units(cols));
  args.edge_depth = static_cast<int>(units(form_.shape.cols - (form_.grid.cols - 1) * cols));
  args.terms = static_cast<int>(cols);
  return args;
}

void SpmmExecutor::pack_into(std::byte* packed, const StridedBatch<const std::byte>& values,
                             const Dims& batch, bool zero_fill, const Team& team) const {
  const Index steps = std::ssize(layout_.steps);
  team.split(batch.product() * steps, [&](int /*worker*/, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const Step& step = layout_.steps[i % steps];
      packer_.pack(
          values.at(batch, i / steps, 0), values.stride, layout_, step, zero_fill,
          packed + (i / steps * layout_.num_blocks + step.blocks.begin) * packer_.block_bytes());
    }
  });
}

Array SpmmExecutor::pack(const ConstView& values, const Context& /*context*/) const {
  if (tiling_.fills_slabs()) return layout_.slabs.pack(static_cast<const std::byte*>(values.data));
  const Dims batch = values.shape.without_last(3);
  Dims shape = batch;
  for (const Index extent : {layout_.num_blocks, form_.block.rows, form_.block.cols})
    shape.push_back(extent);
  if (quantizer_) shape[-1] = units_of_block(form_.block.cols);
  shape[-3] += ceil_div(weight_sums_bytes(std::ssize(layout_.segments)), packer_.block_bytes());
  Array packed = Array::uninitialized(quantizer_ ? DType::float32 : packer_.dtype(), shape);
  const Context context;
  const Team team(real(shape.product()) / 4, target_, context);
  auto* const bytes = static_cast<std::byte*>(packed.view().data);
  pack_into(bytes, blocks_of(values, batch), batch, false, team);
  if (!needs_weight_sums()) return packed;
  SpmmArgs args = block_args();
  for (const Step& step : layout_.steps) {
    packer_.use_packed(args, bytes + step.blocks.begin * packer_.block_bytes());
    args.segments = layout_.segments.data() + step.segments.begin;
    args.num_segments = step.segments.size();
    kernel_.arithmetic.sum_weights(
        args, reinterpret_cast<std::int32_t*>(bytes + weight_sums_offset(step)));
  }
  return packed;
}

Array SpmmExecutor::unpack(const Array& packed) const {
  const Dims batch = packed.view().shape.without_last(3);
  Array values = Array::uninitialized(problem_.dtype, values_shape(batch, problem_.pattern));
  const MatrixRef first = last_two_axes(values.view());
  const auto* from = static_cast<const std::byte*>(packed.view().data);
  for (Index matrix = 0; matrix < batch.product(); ++matrix) {
    for (const Index place : std::span(layout_.places).first(layout_.num_blocks)) {
      packer_.unpack(from, first.shifted((matrix * form_.num_blocks + place) * form_.block.area()));
      from += packer_.block_bytes();
    }
  }
  return values;
}

std::vector<std::int8_t> SpmmExecutor::unpack_int8(const Array& packed) const {
  std::vector<std::int8_t> values(form_.num_blocks * form_.block.area());
  const auto* from = static_cast<const std::byte*>(packed.view().data);
  if (tiling_.fills_slabs()) {
    layout_.slabs.unpack(from, reinterpret_cast<std::byte*>(values.data()));
    return values;
  }
  const std::vector<std::int32_t> inputs = coordinates_of(problem_).input;
  for (const Index place : std::span(layout_.places).first(layout_.num_blocks)) {
    unpack_int8_block(form_, inputs[place], from,
                      reinterpret_cast<std::byte*>(&values[place * form_.block.area()]));
    from += packer_.block_bytes();
  }
  return values;
}

}  // namespace tilemul::cpu
