// One call of sparse × dense or dense × sparse.

#include <utility>

#include "cpu/kernel_limits.hpp"
#include "cpu/spmm/executor.hpp"
#include "support/pages.hpp"

namespace tilemul::cpu {
namespace {

// The work on a panel is cut into this many slices, so that a thread that finishes early can take
// over some of another's. It must then pack that panel too.
constexpr Index kSlices = 8;

// What a worker's panel holds.
struct PanelLabel {
  Index step = -1;
  Index matrix = 0;
  Range columns{};

  friend bool operator==(const PanelLabel&, const PanelLabel&) = default;
};
static_assert(sizeof(PanelLabel) <= Workspace::kNoteBytes);

}  // namespace

/// The state of one call.
class SpmmExecutor::Run {
 public:
  Run(const SpmmExecutor& plan, const ProductCall& call, const Context& context)
      : plan_(plan),
        form_(plan.form_),
        tiling_(plan.tiling_),
        layout_(plan.layout_),
        call_(call),
        matrices_(call.batch.product()),
        widths_(plan.widths(call.size)),
        stages_dense_(!tiling_.packs && !can_read_dense_in_place()),
        team_(plan.cycles_per_column_ * real(call.size * matrices_), plan.target_, context),
        zero_fill_(has_zero_fill()),
        packing_(choose_packing()),
        streams_(outgrows_caches()),
        workspace_(plan.parts(call.size, widths_, stages_dense_, packing_), team_.size(), matrices_,
                   context) {}

  void run() {
    if (packing_ == PackTime::once)
      plan_.pack_into(workspace_.of_run(), call_.lhs, {}, zero_fill_, team_);
    const Index panels = takes_turns() ? 1 : panels_in(widths_.task);
    // With slabs, threads do not share a panel: packing it again takes longer than multiplying a
    // slice.
    const bool shares = tiling_.packs && !tiling_.fills_slabs() && team_.size() > 1;
    const Index slices = shares && matrices_ == 1 ? kSlices : 1;
    for (int worker = 0; tiling_.packs && worker < team_.size(); ++worker)
      new (&label_of(worker)) PanelLabel;
    for (; first_matrix_ < matrices_; first_matrix_ += workspace_.wave()) {
      const Index wave = std::min(workspace_.wave(), matrices_ - first_matrix_);
      if (stages_dense_) stage_dense(wave);
      plan_.phases_.run(
          team_, workspace_, wave, panels * slices,
          [&](int worker, Index task, Index matrix, Index item) {
            compute({worker, task, matrix, slice_of(task, item % slices, slices)}, item / slices);
          },
          [&](Index reduction, Index matrix) {
            reduce(plan_.schedule_.reductions[reduction], matrix);
          });
      if (plan_.phases_.has_adds()) store_carry(wave);
    }
  }

 private:
  // Some steps of a task, on one panel of one matrix.
  struct Item {
    int worker;
    Index task;
    Index matrix;
    Range steps;
    Range columns{};
    Range task_columns{};
  };

  [[nodiscard]] bool can_read_dense_in_place() const {
    const ConstMatrixRef& dense = call_.rhs.first;
    if (dense.dtype != plan_.sum_) return false;
    if (tiling_.by_column()) return dense.row_stride == 1;
    // Kernels tell rows apart by their addresses, so the stride must not be 0. They also read whole
    // vectors, so no panel may end within a vector.
    return dense.row_stride != 0 && dense.col_stride == 1 && call_.size % plan_.lanes_ == 0 &&
           (plan_.schedule_.grain % plan_.lanes_ == 0 || plan_.schedule_.num_pieces() == 1);
  }

  [[nodiscard]] bool has_single_matrix() const {
    return std::ranges::all_of(call_.lhs.batch_strides, [](Index stride) { return stride == 0; });
  }

  [[nodiscard]] bool has_zero_fill() const {
    if (call_.packed || call_.zero_fill || plan_.packer_.masks().empty()) return true;
    for (Index matrix = 0; matrix < (has_single_matrix() ? 1 : matrices_); ++matrix) {
      if (!plan_.fill_check_.is_zero(call_.lhs.at(call_.batch, matrix, 0), call_.lhs.stride,
                                     plan_.primitives_, team_)) {
        return false;
      }
    }
    return true;
  }

  [[nodiscard]] PackTime choose_packing() const {
    if (call_.packed) return PackTime::bound;
    const bool is_readable =
        zero_fill_ &&
        plan_.packer_.is_readable(call_.lhs.first, call_.lhs.stride, layout_, layout_.in_order);
    return has_single_matrix() && !is_readable && plan_.affords_packing(call_.size)
               ? PackTime::once
               : PackTime::by_step;
  }

  // An output this large should bypass the caches. It would only evict the panel, and be fetched
  // just to be overwritten.
  [[nodiscard]] bool outgrows_caches() const {
    return !tiling_.by_column() && call_.epilogue.is_identity() && !plan_.phases_.has_adds() &&
           share_of_l2(form_.shape.rows) >= 2;
  }

  // The size of a dense operand with `rows` rows, as a multiple of all the team's L2 caches.
  [[nodiscard]] double share_of_l2(Index rows) const {
    return real(matrices_ * form_.groups * rows * call_.size) * real(size_of(plan_.sum_)) /
           real(plan_.target_.l2_bytes * team_.size());
  }

  // Whether the kernel takes single columns instead of panels. A few of them take turns on each
  // step.
  [[nodiscard]] bool takes_turns() const { return tiling_.by_column() && !tiling_.fills_slabs(); }

  [[nodiscard]] Index panels_in(Index width) const {
    return ceil_div(width, tiling_.vectors * (tiling_.fills_slabs() ? 1 : plan_.lanes_));
  }

  [[nodiscard]] ConstMatrixRef dense(Index matrix, Index group) const {
    return call_.rhs.at(call_.batch, first_matrix_ + matrix, group);
  }

  [[nodiscard]] MatrixRef staged(Index matrix, Index group) const {
    const Index rows = plan_.units(form_.shape.cols);
    const MatrixRef first{workspace_.of_matrix(matrix, kStaged), plan_.sum_,
                          tiling_.by_column() ? 1 : call_.size, tiling_.by_column() ? rows : 1};
    return first.shifted(group * rows * call_.size);
  }

  [[nodiscard]] MatrixRef carry(Index matrix, Index group) const {
    return MatrixRef{workspace_.of_matrix(matrix, kCarry), plan_.sum_, call_.size, 1}.at(
        group * form_.shape.rows, 0);
  }

  [[nodiscard]] MatrixRef partial(Index matrix, Index slot) const {
    return MatrixRef{workspace_.of_matrix(matrix, kPartials), *plan_.problem_.partial_dtype,
                     widths_.partial, 1}
        .at(slot * form_.block.rows, 0);
  }

  void pack(const ConstMatrixRef& from, const MatrixRef& to, Shape extent) const {
    packer_of(plan_.kernel_.arithmetic, plan_.primitives_)(from, to, extent.rows, extent.cols);
  }

  // Calls body(matrix, group, rows) on all workers, for the `rows` of every group of a wave.
  template <class Body>
  void for_all_rows(Index wave, Index rows, const Body& body) const {
    // An even number, to keep pairs of bfloat16 whole, and enough to fill a transposition's
    // vectors.
    constexpr Index kStep = 32;
    const Index steps = ceil_div(rows, kStep);
    const auto walk = [&](int /*worker*/, Index begin, Index end) {
      while (begin < end) {
        const Index which = begin / steps;
        const Index stop = std::min(end, (which + 1) * steps);
        body(which / form_.groups, which % form_.groups,
             Range{begin % steps * kStep, std::min(rows, (stop - which * steps) * kStep)});
        begin = stop;
      }
    };
    // Below this many elements, waking the team takes longer than the copy.
    constexpr Index kFewElements = 16384;
    const Index count = wave * form_.groups * steps;
    if (count * kStep * call_.size < kFewElements) return walk(0, 0, count);
    team_.split(count, walk);
  }

  void stage_dense(Index wave) const {
    for_all_rows(wave, form_.shape.cols, [&](Index matrix, Index group, Range rows) {
      pack(dense(matrix, group).at(rows.begin, 0),
           staged(matrix, group).at(plan_.units(rows.begin), 0), {rows.size(), call_.size});
    });
  }

  void store_carry(Index wave) const {
    for_all_rows(wave, form_.shape.rows, [&](Index matrix, Index group, Range rows) {
      plan_.writer_.deliver(
          carry(matrix, group).at(rows.begin, 0).as_const(),
          call_.out.at(call_.batch, first_matrix_ + matrix, group).at(rows.begin, 0),
          {rows.size(), call_.size}, call_.epilogue.at(rows.begin, 0));
    });
  }

  // Where the sum for an element of the output is written, and the epilogue to apply on the way.
  [[nodiscard]] std::pair<MatrixRef, EpilogueArgs> destination(Sink sink, Index matrix, Index group,
                                                               Index row, Index col) const {
    if (plan_.phases_.has_adds()) {
      return {carry(matrix, group).at(row, col), {.beta = sink == Sink::add ? 1.0 : 0.0}};
    }
    return {call_.out.at(call_.batch, first_matrix_ + matrix, group).at(row, col),
            call_.epilogue.at(row, col)};
  }

  [[nodiscard]] Range output_rows(BlockSpan span) const {
    return output_rows(span.first, span.count);
  }
  [[nodiscard]] Range output_rows(Index first, Index count) const {
    return {first * form_.block.rows,
            std::min(form_.shape.rows, (first + count) * form_.block.rows)};
  }

  [[nodiscard]] PanelLabel& label_of(int worker) const {
    return *reinterpret_cast<PanelLabel*>(workspace_.note_of(worker));
  }

  // The steps in one slice of a task. Slices are cut only between bands.
  [[nodiscard]] Range slice_of(Index task, Index slice, Index slices) const {
    const Range all = layout_.task_steps[task];
    const auto boundary = [&](Index number) {
      Index step = all.begin + all.size() * number / slices;
      while (step < all.end && !layout_.steps[step].resumes_after) ++step;
      return step;
    };
    return slices == 1 ? all : Range{boundary(slice), boundary(slice + 1)};
  }

  void compute(Item item, Index panel) const {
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

  void walk_slabs(const Item& item) const {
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

  [[nodiscard]] bool prefers_strided_sums() const {
    // CPUs with only AVX2 have smaller caches, which lose strided sums from one chunk to the next.
    if (plan_.target_.vector_bytes == 32) return form_.grid.cols <= tiling_.chunk_cols;
    // AMX's kernel needs compact sums, and bypassing the caches needs a separate copy.
    return !streams_ && !plan_.kernel_.arithmetic.in_matrix_registers;
  }

  // Summing in the output avoids a copy for each band, which would wait idly for the output's cache
  // lines.
  [[nodiscard]] bool can_sum_in_output(const Item& item, Index padded_width) const {
    const MatrixRef& out = call_.out.first;
    const bool lies_as_sums =
        tiling_.by_column()
            ? out.row_stride == 1
            : out.col_stride == 1 && (out.row_stride == padded_width || prefers_strided_sums()) &&
                  item.columns.size() == padded_width;
    return lies_as_sums && !plan_.quantizer_ && out.dtype == plan_.sum_ &&
           call_.epilogue.is_identity() && !plan_.phases_.has_adds() &&
           plan_.schedule_.tasks[item.task].sink == Sink::write;
  }

  void walk_steps(const Item& item) const {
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
      ConstMatrixRef source = stages_dense_ ? staged(item.matrix, step.group).as_const()
                                            : dense(item.matrix, step.group);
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
          is_direct
              ? destination(Sink::write, item.matrix, step.group, top, item.columns.begin).first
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

  // Packing and storing mostly wait for memory. Prefetching during the multiplication hides that.
  [[nodiscard]] static PrefetchHint hint(ConstMatrixRef corner, Shape extent) {
    if (corner.col_stride != 1) {
      corner = corner.transposed();
      extent = extent.transposed();
    }
    const Index unit = size_of(corner.dtype);
    return {corner.data, corner.row_stride * unit, extent.cols * unit,
            corner.col_stride == 1 ? extent.rows : 0};
  }

  [[nodiscard]] PrefetchHint upcoming_output(const Item& item, const Step& step) const {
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
  [[nodiscard]] PrefetchHint upcoming_operand(const Item& item, Index number) const {
    const Index width = std::min(item.columns.size(), item.task_columns.end - item.columns.end);
    const Range steps = layout_.task_steps[item.task];
    const Range rows = even_part({0, form_.shape.cols}, number - steps.begin, steps.size());
    if (width == 0 || rows.size() == 0) return {};
    const ConstMatrixRef all = dense(item.matrix, layout_.steps[number].group);
    return hint(all.at(rows.begin, item.columns.end), {rows.size(), width});
  }

  // Does the packing of step `number`, unless the panel holds that already.
  void pack_panel(const Item& item, const ConstMatrixRef& source, const MatrixRef& panel,
                  Index number) const {
    const Step& step = layout_.steps[number];
    const PanelLabel label{number, first_matrix_ + item.matrix, item.columns};
    if (step.packs.size() == 0 || std::exchange(label_of(item.worker), label) == label) return;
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

  void multiply(SpmmArgs& args, const Step& step, const ConstMatrixRef& source,
                const MatrixRef& sums, Index width) const {
    const Index scales_row = step.blocks.size() > 0 && plan_.quantizer_
                                 ? plan_.quantizer_->scales_row(args.inputs[0])
                                 : 0;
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

  [[nodiscard]] const std::int32_t* weight_sums(const SpmmArgs& args, const Step& step,
                                                int worker) const {
    if (packing_ == PackTime::bound) {
      return reinterpret_cast<const std::int32_t*>(call_.lhs.first.data +
                                                   plan_.weight_sums_offset(step));
    }
    auto* sums = reinterpret_cast<std::int32_t*>(workspace_.of_worker(worker, kSpare));
    plan_.kernel_.arithmetic.sum_weights(args, sums);
    return sums;
  }

  [[nodiscard]] const float* scales_of(const Step& step) const {
    return call_.scales + step.group * (form_.by_columns ? form_.shape.cols : form_.shape.rows);
  }

  void store_band(const Item& item, const Step& step, const MatrixRef& sums) const {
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
        const MatrixRef to =
            partial(item.matrix, plan_.phases_.first_slot(item.task) + span.in_run);
        plan_.writer_.deliver(from, to.at(0, item.columns.begin - item.task_columns.begin), extent,
                              {}, factors);
      } else {
        const auto [to, epilogue] =
            destination(sink, item.matrix, step.group, rows.begin, item.columns.begin);
        plan_.writer_.deliver(from, to, extent, epilogue, factors, streams_);
      }
    }
  }

  void reduce(const Reduction& reduction, Index matrix) const {
    const Schedule& schedule = plan_.schedule_;
    const Range columns = schedule.extent(reduction.pieces, call_.size);
    if (columns.size() == 0) return;
    const auto source = [&](Index i) {
      const auto [task, slot] = plan_.phases_.source(reduction.sources.begin + i);
      const Index task_begin = schedule.extent(schedule.tasks[task].pieces, call_.size).begin;
      return partial(matrix, slot).at(0, columns.begin - task_begin).as_const();
    };
    for (Index output = reduction.outputs.begin; output < reduction.outputs.end;) {
      const Index group = output / form_.grid.rows;
      const Index end = std::min(reduction.outputs.end, (group + 1) * form_.grid.rows);
      const Range rows = output_rows(output - group * form_.grid.rows, end - output);
      const auto [to, epilogue] =
          destination(reduction.sink, matrix, group, rows.begin, columns.begin);
      plan_.writer_.reduce(reduction.sources.size(), source, to, {rows.size(), columns.size()},
                           epilogue);
      output = end;
    }
  }

  const SpmmExecutor& plan_;
  const CanonicalProblem& form_;
  const Tiling& tiling_;
  const Layout& layout_;
  const ProductCall& call_;
  const Index matrices_;
  const Widths widths_;
  const bool stages_dense_;
  const Team team_;
  const bool zero_fill_;
  const PackTime packing_;
  const bool streams_;
  const Workspace workspace_;
  Index first_matrix_ = 0;
};

void SpmmExecutor::run(const ProductCall& call, const Context& context) const {
  Run(*this, call, context).run();
}

}  // namespace tilemul::cpu
