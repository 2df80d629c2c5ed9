// The choices for one call, and how its work is shared among threads.

#include "cpu/spmm/run.hpp"

namespace tilemul::cpu {
namespace {

// The work on a panel is cut into this many slices, so that a thread that finishes early can take
// over some of another's. It must then pack that panel too.
constexpr Index kSlices = 8;

}  // namespace

SpmmExecutor::Run::Run(const SpmmExecutor& plan, const ProductCall& call, const Context& context)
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

void SpmmExecutor::Run::run() {
  if (packing_ == PackTime::once)
    plan_.pack_into(workspace_.of_run(), call_.lhs, {}, zero_fill_, team_);
  const Index panels = takes_turns() ? 1 : panels_in(widths_.task);
  // With slabs, threads do not share a panel: packing it again takes longer than multiplying a
  // slice.
  const bool shares = tiling_.packs && !tiling_.fills_slabs() && team_.size() > 1;
  const Index slices = shares && matrices_ == 1 ? kSlices : 1;
  if (tiling_.packs) forget_panels();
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

bool SpmmExecutor::Run::can_read_dense_in_place() const {
  const ConstMatrixRef& dense = call_.rhs.first;
  if (dense.dtype != plan_.sum_) return false;
  if (tiling_.by_column()) return dense.row_stride == 1;
  // Kernels tell rows apart by their addresses, so the stride must not be 0. They also read whole
  // vectors, so no panel may end within a vector.
  return dense.row_stride != 0 && dense.col_stride == 1 && call_.size % plan_.lanes_ == 0 &&
         (plan_.schedule_.grain % plan_.lanes_ == 0 || plan_.schedule_.num_pieces() == 1);
}

bool SpmmExecutor::Run::has_single_matrix() const {
  return std::ranges::all_of(call_.lhs.batch_strides, [](Index stride) { return stride == 0; });
}

bool SpmmExecutor::Run::has_zero_fill() const {
  if (call_.packed || call_.zero_fill || plan_.packer_.masks().empty()) return true;
  for (Index matrix = 0; matrix < (has_single_matrix() ? 1 : matrices_); ++matrix) {
    if (!plan_.fill_check_.is_zero(call_.lhs.at(call_.batch, matrix, 0), call_.lhs.stride,
                                   plan_.primitives_, team_)) {
      return false;
    }
  }
  return true;
}

SpmmExecutor::PackTime SpmmExecutor::Run::choose_packing() const {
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
bool SpmmExecutor::Run::outgrows_caches() const {
  return !tiling_.by_column() && call_.epilogue.is_identity() && !plan_.phases_.has_adds() &&
         share_of_l2(form_.shape.rows) >= 2;
}

// Calls body(matrix, group, rows) on all workers, for the `rows` of every group of a wave.
template <class Body>
void SpmmExecutor::Run::for_all_rows(Index wave, Index rows, const Body& body) const {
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

void SpmmExecutor::Run::stage_dense(Index wave) const {
  for_all_rows(wave, form_.shape.cols, [&](Index matrix, Index group, Range rows) {
    pack(dense(matrix, group).at(rows.begin, 0),
         staged(matrix, group).at(plan_.units(rows.begin), 0), {rows.size(), call_.size});
  });
}

void SpmmExecutor::Run::store_carry(Index wave) const {
  for_all_rows(wave, form_.shape.rows, [&](Index matrix, Index group, Range rows) {
    plan_.writer_.deliver(
        carry(matrix, group).at(rows.begin, 0).as_const(),
        call_.out.at(call_.batch, first_matrix_ + matrix, group).at(rows.begin, 0),
        {rows.size(), call_.size}, call_.epilogue.at(rows.begin, 0));
  });
}

// The steps in one slice of a task. Slices are cut only between bands.
Range SpmmExecutor::Run::slice_of(Index task, Index slice, Index slices) const {
  const Range all = layout_.task_steps[task];
  const auto boundary = [&](Index number) {
    Index step = all.begin + all.size() * number / slices;
    while (step < all.end && !layout_.steps[step].resumes_after) ++step;
    return step;
  };
  return slices == 1 ? all : Range{boundary(slice), boundary(slice + 1)};
}

void SpmmExecutor::Run::reduce(const Reduction& reduction, Index matrix) const {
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

void SpmmExecutor::run(const ProductCall& call, const Context& context) const {
  Run(*this, call, context).run();
}

}  // namespace tilemul::cpu
