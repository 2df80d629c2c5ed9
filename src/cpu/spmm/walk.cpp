// A worker's way through the steps of a task: pack a panel, multiply it, and store the sums.

#include <utility>

#include "cpu/kernel_limits.hpp"
#include "cpu/spmm/run.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {
namespace {

// What a worker's panel holds.
struct PanelLabel {
  Index step = -1;
  Index matrix = 0;
  Range columns{};

  friend bool operator==(const PanelLabel&, const PanelLabel&) = default;
};
static_assert(sizeof(PanelLabel) <= Workspace::kNoteBytes);

PanelLabel& label_of(const Workspace& workspace, int worker) {
  return *reinterpret_cast<PanelLabel*>(workspace.note_of(worker));
}

// Packing and storing mostly wait for memory. Prefetching during the multiplication hides that.
PrefetchHint hint(ConstMatrixRef corner, Shape extent) {
  if (corner.col_stride != 1) {
    corner = corner.transposed();
    extent = extent.transposed();
  }
  const Index unit = size_of(corner.dtype);
  return {corner.data, corner.row_stride * unit, extent.cols * unit,
          corner.col_stride == 1 ? extent.rows : 0};
}

}  // namespace

void SpmmExecutor::Run::forget_panels() const {
  for (int worker = 0; worker < team_.size(); ++worker) new (workspace_.note_of(worker)) PanelLabel;
}

void SpmmExecutor::Run::compute(Item item, Index panel) const {
  if (item.steps.size() == 0) return;
  const Range all = plan_.schedule_.extent(plan_.schedule_.tasks[item.task].pieces, call_.size);
  item.task_columns = all;
  if (takes_turns()) {
    for (Index begin = all.begin; begin < all.end; begin += tiling_.vectors) {
      item.columns = {begin, std::min(all.end, begin + tiling_.vectors)};
      walk_steps(item);
    }
    return;
  }
  // Panels are made equally wide: five vectors become three and two, not four and one.
  const Index panels = panels_in(all.size());
  if (panel >= panels) return;
  // If the widest panel is a whole number of cache lines, all are kept so. Otherwise their rows
  // would straddle one more line.
  const Index per_line = kCacheLine / plan_.target_.vector_bytes;
  const Index grain = tiling_.fills_slabs()
                          ? kSlabTokens
                          : plan_.lanes_ * (tiling_.vectors % per_line == 0 ? per_line : 1);
  const auto boundary = [&](Index number) {
    const Index grains = ceil_div(ceil_div(all.size(), grain) * number, panels);
    return std::min(all.end, all.begin + grains * grain);
  };
  item.columns = {boundary(panel), boundary(panel + 1)};
  tiling_.fills_slabs() ? walk_slabs(item) : walk_steps(item);
}

void SpmmExecutor::Run::walk_slabs(const Item& item) const {
  const MatrixRef sums{workspace_.of_worker(item.worker, kSums), plan_.sum_, 1, kSlabBandRows};
  const MatrixRef panel{workspace_.of_worker(item.worker, kOperand), plan_.sum_, 0, 0};
  const SlabLayout::Operands operands{call_.lhs.first.data,
                                      call_.packed,
                                      panel.data,
                                      plan_.quantizer_->group_bytes(),
                                      item.columns.size(),
                                      sums.data,
                                      workspace_.of_worker(item.worker, kValues)};
  for (Index band = item.steps.begin; band < item.steps.end; ++band) {
    stop_if_interrupted();
    const Step& step = layout_.steps[band];
    pack_panel(item, dense(item.matrix, step.group).at(0, item.columns.begin), panel, band);
    for (Index token = 0; token < operands.tokens; token += kSlabTokens) {
      Item turn = item;
      turn.columns.begin += token;
      turn.columns.end = std::min(item.columns.end, turn.columns.begin + kSlabTokens);
      layout_.slabs.multiply(band, operands, token, upcoming_output(turn, step));
      store_band(turn, step, sums);
    }
  }
}

bool SpmmExecutor::Run::prefers_strided_sums() const {
  // CPUs with only AVX2 have smaller caches, which lose strided sums from one chunk to the next.
  if (plan_.target_.vector_bytes == 32) return form_.grid.cols <= tiling_.chunk_cols;
  // AMX's kernel needs compact sums, and bypassing the caches needs a separate copy.
  return !streams_ && !plan_.kernel_.arithmetic.in_matrix_registers;
}

// Summing in the output avoids a copy for each band, which would wait idly for the output's cache
// lines.
bool SpmmExecutor::Run::can_sum_in_output(const Item& item, Index padded_width) const {
  const MatrixRef& out = call_.out.first;
  const bool lies_as_sums = tiling_.by_column()
                                ? out.row_stride == 1
                                : out.col_stride == 1 &&
                                      (out.row_stride == padded_width || prefers_strided_sums()) &&
                                      item.columns.size() == padded_width;
  return lies_as_sums && !plan_.quantizer_ && out.dtype == plan_.sum_ &&
         call_.epilogue.is_identity() && !plan_.phases_.has_adds() &&
         plan_.schedule_.tasks[item.task].sink == Sink::write;
}

void SpmmExecutor::Run::walk_steps(const Item& item) const {
  const Index width = item.columns.size();
  const Index vectors = ceil_div(width, plan_.lanes_);
  const Index padded = vectors * plan_.lanes_;
  const Index tallest = layout_.band_rows * form_.block.rows;
  const MatrixRef sums{workspace_.of_worker(item.worker, kSums), plan_.sum_,
                       tiling_.by_column() ? 1 : padded, tiling_.by_column() ? tallest : 1};
  MatrixRef panel{workspace_.of_worker(item.worker, kOperand), plan_.sum_, padded, 1};
  if (plan_.quantizer_ && tiling_.by_column())
    panel = {panel.data, panel.dtype, 1, plan_.quantizer_->panel_rows()};
  const ConstMatrixRef values = call_.lhs.at(call_.batch, first_matrix_ + item.matrix, 0);
  const std::byte* packed = packing_ == PackTime::once ? workspace_.of_run() : values.data;
  const Index edge_col = form_.grid.cols - 1;
  const bool sums_in_output = can_sum_in_output(item, padded);

  SpmmArgs args = plan_.block_args();
  args.vectors = static_cast<int>(vectors);
  // Far enough to cover the latency of memory for the values, and of the L3 cache for the panel.
  constexpr Index kValueBytesAhead = 16384;
  constexpr Index kPanelRowsAhead = 16;
  args.values_ahead = static_cast<int>(
      std::min(Layout::kMostAhead, ceil_div(kValueBytesAhead, plan_.packer_.block_bytes())));
  const bool is_near =
      args.depth <= kLargestSmallSide && (tiling_.packs || share_of_l2(form_.shape.cols) < 4);
  args.dense_ahead = is_near ? 0 : static_cast<int>(ceil_div(kPanelRowsAhead, args.depth));

  for (Index number = item.steps.begin, band = number; number < item.steps.end; ++number) {
    stop_if_interrupted();
    const Step& step = layout_.steps[number];
    if (step.resumes_after) band = number;
    ConstMatrixRef source =
        stages_dense_ ? staged(item.matrix, step.group).as_const() : dense(item.matrix, step.group);
    source = source.at(0, item.columns.begin);
    if (tiling_.packs) {
      pack_panel(item, source, panel, step.resumes_after.value_or(number));
      source = panel.as_const();
    }
    if (packing_ != PackTime::by_step) {
      plan_.packer_.use_packed(args, packed + step.blocks.begin * plan_.packer_.block_bytes());
    } else {
      plan_.packer_.use_live(args, values, call_.lhs.stride, layout_, step, zero_fill_,
                             workspace_.of_worker(item.worker, kValues));
    }
    args.segments = layout_.segments.data() + step.segments.begin;
    args.num_segments = step.segments.size();
    args.num_blocks = step.blocks.size();
    if (plan_.needs_weight_sums()) args.weight_sums = weight_sums(args, step, item.worker);
    if (layout_.short_inputs.empty()) {
      args.inputs = layout_.inputs.data() + step.first_input;
    } else {
      args.short_inputs = layout_.short_inputs.data() + step.first_input;
    }
    args.supernode_height = step.height;
    args.edge_input = static_cast<std::uint32_t>(edge_col - step.origin);
    args.accumulate = step.accumulate;
    if (tiling_.packs) {
      args.hints[0] = sums_in_output ? PrefetchHint{} : upcoming_output(item, step);
      args.hints[1] = upcoming_operand(item, number);
    }
    const bool is_direct = sums_in_output && step.whole_band.count > 0;
    const Index top = step.whole_band.first * form_.block.rows;
    const MatrixRef to =
        is_direct ? destination(Sink::write, item.matrix, step.group, top, item.columns.begin).first
                  : sums;
    multiply(args, step, source, to, width);
    if (!plan_.packer_.masks().empty()) {
      redo_nan_sums({{band, number + 1},
                     values,
                     call_.lhs.stride,
                     call_.packed,
                     dense(item.matrix, step.group).at(0, item.columns.begin),
                     to,
                     width,
                     workspace_.of_worker(item.worker, kSpare)},
                    form_, layout_, plan_.packer_, plan_.primitives_);
    }
    if (!is_direct) store_band(item, step, sums);
  }
  if (streams_) std::atomic_thread_fence(std::memory_order_seq_cst);
}

PrefetchHint SpmmExecutor::Run::upcoming_output(const Item& item, const Step& step) const {
  // An output that bypasses the caches needs no prefetch. Only vectors as wide as a cache line
  // can bypass them.
  if (streams_ && plan_.target_.vector_bytes == kCacheLine && !tiling_.fills_slabs()) return {};
  const Sink sink = plan_.schedule_.tasks[item.task].sink;
  if (step.stores.size() == 0 || sink == Sink::partial) return {};
  const Range rows = output_rows(layout_.stores[step.stores.begin].rows);
  const MatrixRef first =
      destination(sink, item.matrix, step.group, rows.begin, item.columns.begin).first;
  if (tiling_.fills_slabs() && first.row_stride != 1) return {};
  return hint(first.as_const(), {rows.size(), item.columns.size()});
}

// The part of the next panel that step `number` prefetches.
PrefetchHint SpmmExecutor::Run::upcoming_operand(const Item& item, Index number) const {
  const Index width = std::min(item.columns.size(), item.task_columns.end - item.columns.end);
  const Range steps = layout_.task_steps[item.task];
  const Range rows = even_part({0, form_.shape.cols}, number - steps.begin, steps.size());
  if (width == 0 || rows.size() == 0) return {};
  const ConstMatrixRef all = dense(item.matrix, layout_.steps[number].group);
  return hint(all.at(rows.begin, item.columns.end), {rows.size(), width});
}

// Does the packing of step `number`, unless the panel holds that already.
void SpmmExecutor::Run::pack_panel(const Item& item, const ConstMatrixRef& source,
                                   const MatrixRef& panel, Index number) const {
  const Step& step = layout_.steps[number];
  const PanelLabel label{number, first_matrix_ + item.matrix, item.columns};
  if (step.packs.size() == 0 || std::exchange(label_of(workspace_, item.worker), label) == label)
    return;
  const Index width = item.columns.size();
  if (plan_.quantizer_) {
    return plan_.quantizer_->pack(
        source, width, form_.by_columns ? scales_of(step) : nullptr,
        std::span(layout_.packs).subspan(step.packs.begin, step.packs.size()), step.origin, panel,
        workspace_.of_worker(item.worker, kSpare));
  }
  const Index depth = form_.block.cols;
  for (Index at = step.packs.begin; at < step.packs.end; ++at) {
    const BlockSpan inputs = layout_.packs[at];
    const Index row = inputs.first * depth;
    const Index rows = std::min(inputs.count * depth, form_.shape.cols - row);
    const MatrixRef to = panel.at(plan_.units(row - step.origin * depth), 0);
    // Stale bytes in the unused lanes could be subnormal, which slows some CPUs a hundredfold.
    if (width < panel.row_stride) {
      plan_.writer_.clear(to.at(0, panel.row_stride - plan_.lanes_),
                          {plan_.units(rows), plan_.lanes_});
    }
    pack(source.at(row, 0), to, {rows, width});
  }
}

void SpmmExecutor::Run::multiply(SpmmArgs& args, const Step& step, const ConstMatrixRef& source,
                                 const MatrixRef& sums, Index width) const {
  const Index scales_row =
      step.blocks.size() > 0 && plan_.quantizer_ ? plan_.quantizer_->scales_row(args.inputs[0]) : 0;
  if (tiling_.by_column()) {
    for (Index column = 0; column < width; ++column) {
      args.dense = source.at(0, column).data;
      args.scales = source.at(scales_row, column).data;
      args.sums = sums.at(0, column).data;
      plan_.kernel_.run(args);
    }
    return;
  }
  args.dense = source.data;
  args.scales = source.at(scales_row, 0).data;
  args.dense_stride = source.row_stride * size_of(plan_.sum_);
  args.sums = sums.data;
  args.sums_stride = sums.row_stride * size_of(plan_.sum_);
  plan_.kernel_.run(args);
}

const std::int32_t* SpmmExecutor::Run::weight_sums(const SpmmArgs& args, const Step& step,
                                                   int worker) const {
  if (packing_ == PackTime::bound) {
    return reinterpret_cast<const std::int32_t*>(call_.lhs.first.data +
                                                 plan_.weight_sums_offset(step));
  }
  auto* sums = reinterpret_cast<std::int32_t*>(workspace_.of_worker(worker, kSpare));
  plan_.kernel_.arithmetic.sum_weights(args, sums);
  return sums;
}

const float* SpmmExecutor::Run::scales_of(const Step& step) const {
  return call_.scales + step.group * (form_.by_columns ? form_.shape.cols : form_.shape.rows);
}

void SpmmExecutor::Run::store_band(const Item& item, const Step& step,
                                   const MatrixRef& sums) const {
  const Sink sink = plan_.schedule_.tasks[item.task].sink;
  for (Index at = step.stores.begin; at < step.stores.end; ++at) {
    const OutputSpan span = layout_.stores[at];
    const Range rows = output_rows(span.rows);
    const ConstMatrixRef from = sums.at(span.in_band * form_.block.rows, 0).as_const();
    const Shape extent{rows.size(), item.columns.size()};
    const ConstMatrixRef factors =
        plan_.quantizer_ && !form_.by_columns
            ? ConstMatrixRef{reinterpret_cast<const std::byte*>(scales_of(step) + rows.begin),
                             DType::float32, 1, 0}
            : ConstMatrixRef{};
    if (sink == Sink::partial) {
      const MatrixRef to = partial(item.matrix, plan_.phases_.first_slot(item.task) + span.in_run);
      plan_.writer_.deliver(from, to.at(0, item.columns.begin - item.task_columns.begin), extent,
                            {}, factors);
    } else {
      const auto [to, epilogue] =
          destination(sink, item.matrix, step.group, rows.begin, item.columns.begin);
      plan_.writer_.deliver(from, to, extent, epilogue, factors, streams_);
    }
  }
}

}  // namespace tilemul::cpu
