#include "cuda/runtime/layout.hpp"

#include <algorithm>

#include "cuda/runtime/bands.hpp"
#include "schedule/runs.hpp"

namespace tilemul::cuda {
namespace {

class Builder {
 public:
  Builder(Layout& layout, const Problem& problem, const Schedule& schedule, Index bunch)
      : layout_(layout),
        problem_(problem),
        schedule_(schedule),
        form_(canonical_form(problem)),
        of_block_(coordinates_of(problem)),
        sampled_(problem.op == Op::sampled),
        bunch_(bunch),
        segments_(schedule.passes),
        totals_(schedule.passes),
        slots_(schedule.passes) {}

  void build() {
    narrow(form_.num_blocks);
    const DistinctRuns distinct(schedule_);
    std::vector<std::vector<Segment>> runs;
    runs.reserve(distinct.runs.size());
    for (const Range run : distinct.runs) runs.push_back(add_run(run));
    const bool has_several_rows =
        std::ranges::any_of(runs, [](const std::vector<Segment>& run) { return run.size() > 1; });
    if (!sampled_ && has_several_rows && schedule_.passes == 1 && schedule_.num_pieces() == 1)
      layout_.band_tiling = choose_band_tiling(form_);
    std::optional<BandLists> lists;
    if (layout_.band_tiling) lists.emplace(form_, *layout_.band_tiling);
    for (std::size_t task = 0; task < schedule_.tasks.size(); ++task) {
      const std::vector<Segment>& run = runs[distinct.of_task[task]];
      add_task(schedule_.tasks[task], run);
      if (lists) lists->add_task(std::span(segments_[0]).last(run.size()), entries_);
    }
    if (lists) {
      layout_.num_bands = std::ssize(lists->bands);
      layout_.bands = layout_.memory.add(lists->bands);
      layout_.steps = layout_.memory.add(lists->steps);
      layout_.strips = layout_.memory.add(lists->strips);
    }
    sources_.resize(schedule_.sources.size());
    for (const Reduction& reduction : schedule_.reductions)
      add_reduction(reduction, totals_[reduction.pass]);

    std::vector<Segment> segments;
    std::vector<Total> totals;
    for (int pass = 0; pass < schedule_.passes; ++pass) {
      // Whatever the method, the longest sums start first.
      if (!sampled_) {
        std::ranges::stable_sort(segments_[pass], [](const Segment& a, const Segment& b) {
          return a.end - a.begin > b.end - b.begin;
        });
      }
      layout_.passes.push_back({append(segments, segments_[pass]), append(totals, totals_[pass])});
      layout_.slots = std::max(layout_.slots, slots_[pass]);
    }
    // With partial blocks, S·D also carries its sums, to check them for NaN before the epilogue.
    if (adds_to_output(schedule_) || (!sampled_ && !problem_.pattern.masks().empty())) {
      const Index outputs = sampled_ ? form_.num_blocks : form_.groups * form_.grid.rows;
      layout_.carried = {std::ssize(totals), std::ssize(totals) + outputs};
      add_reduction({{0, outputs}, {0, schedule_.num_pieces()}}, totals);
    }
    layout_.segments = layout_.memory.add(segments);
    layout_.entries = layout_.memory.add(entries_);
    layout_.totals = layout_.memory.add(totals);
    layout_.sources = layout_.memory.add(sources_);
  }

 private:
  template <class T>
  static Range append(std::vector<T>& all, const std::vector<T>& more) {
    all.insert(all.end(), more.begin(), more.end());
    return {std::ssize(all) - std::ssize(more), std::ssize(all)};
  }

  [[nodiscard]] std::int32_t boundary(Index number) const {
    return number == 0 ? kFirstBoundary : static_cast<std::int32_t>(schedule_.boundaries[number]);
  }

  [[nodiscard]] bool is_computed(Index block) const {
    return reaches_triangle(problem_.keep, form_.block, of_block_.output[block] % form_.grid.rows,
                            of_block_.input[block]);
  }

  // The segments come by ascending output, as partials are numbered. Only their entries and block
  // row are set here; add_task fills in the rest.
  std::vector<Segment> add_run(Range run) {
    std::vector<Index> blocks(schedule_.order.begin() + run.begin,
                              schedule_.order.begin() + run.end);
    std::ranges::sort(blocks, [&](Index a, Index b) {
      return std::pair(of_block_.output[a], a) < std::pair(of_block_.output[b], b);
    });
    std::vector<Segment> segments;
    for (const Index block : blocks) {
      const auto joins = [&](const Segment& last) {
        return last.block_row == of_block_.output[block] &&
               (!sampled_ || (last.end - last.begin < bunch_ &&
                              is_computed(entries_.back().block) == is_computed(block)));
      };
      if (segments.empty() || !joins(segments.back())) {
        segments.push_back(
            {.begin = narrow(std::ssize(entries_)), .block_row = of_block_.output[block]});
      }
      entries_.push_back({static_cast<std::int32_t>(block), of_block_.input[block]});
      segments.back().end = narrow(std::ssize(entries_));
    }
    return segments;
  }

  void add_task(const Task& task, const std::vector<Segment>& run) {
    const std::pair span(boundary(task.pieces.begin), boundary(task.pieces.end));
    const bool is_partial = task.sink == Sink::partial;
    layout_.task_spans.insert(span);
    if (is_partial) layout_.partial_spans.insert(span);
    Index& slot = slots_[task.pass];
    for (Segment segment : run) {
      segment.from = span.first;
      // Outside the triangle, the sum is empty.
      segment.to = is_computed(entries_[segment.begin].block) ? span.second : span.first;
      segment.sink = task.sink;
      segment.slot = narrow(slot);
      segments_[task.pass].push_back(segment);
      const int outputs = sampled_ ? segment.end - segment.begin : 1;
      for (int i = 0; is_partial && i < outputs; ++i)
        partials_.push_back({narrow(slot++), span.first});
    }
  }

  void add_reduction(const Reduction& reduction, std::vector<Total>& totals) {
    Segment segment{.begin = narrow(reduction.sources.begin),
                    .end = narrow(reduction.sources.end),
                    .from = boundary(reduction.pieces.begin),
                    .to = boundary(reduction.pieces.end),
                    .sink = reduction.sink};
    for (Index at = segment.begin; at < segment.end; ++at)
      sources_[at] = partials_[schedule_.sources[at]];
    layout_.total_spans.emplace(segment.from, segment.to);
    for (Index output = reduction.outputs.begin; output < reduction.outputs.end; ++output) {
      segment.block_row = sampled_ ? of_block_.output[output] : narrow(output);
      totals.push_back(
          {segment, sampled_ ? Entry{narrow(output), of_block_.input[output]} : Entry{}});
    }
  }

  Layout& layout_;
  const Problem& problem_;
  const Schedule& schedule_;
  CanonicalProblem form_;
  BlockCoordinates of_block_;
  bool sampled_;
  Index bunch_;
  // The next three are indexed by pass.
  std::vector<std::vector<Segment>> segments_;
  std::vector<std::vector<Total>> totals_;
  std::vector<Index> slots_;
  std::vector<Entry> entries_;
  std::vector<Source> partials_;
  std::vector<Source> sources_;
};

}  // namespace

Layout::Layout(const Problem& problem, const Schedule& schedule, Index bunch) {
  Builder(*this, problem, schedule, bunch).build();
}

}  // namespace tilemul::cuda
