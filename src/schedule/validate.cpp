#include <algorithm>
#include <map>
#include <tuple>

#include "matrix/support.hpp"
#include "schedule/runs.hpp"
#include "schedule/space.hpp"
#include "support/progress.hpp"
#include "tilemul/schedule.hpp"

namespace tilemul {
namespace {

// Decides whether rectangles cover a region exactly once, without visiting its cells. Their signed
// corners are the second difference of the coverage, so they must cancel the region's own corners.
class Coverage {
 public:
  struct Fault {
    Index row;
    Index piece;
    Index surplus;
  };

  void expect(Range rows, Range pieces) { add(rows, pieces, -1); }
  void cover(Range rows, Range pieces) { add(rows, pieces, 1); }
  void add(Range rows, Range pieces, Index times) {
    corners_.insert(corners_.end(), {{rows.begin, pieces.begin, times},
                                     {rows.begin, pieces.end, -times},
                                     {rows.end, pieces.begin, -times},
                                     {rows.end, pieces.end, times}});
  }

  // The coverage is right before the first corner that does not cancel, so that corner is the first
  // fault.
  std::optional<Fault> first_fault() {
    std::ranges::sort(corners_, [](const Fault& a, const Fault& b) {
      return std::tie(a.row, a.piece) < std::tie(b.row, b.piece);
    });
    for (std::size_t i = 0; i < corners_.size();) {
      Fault sum = corners_[i++];
      while (i < corners_.size() && corners_[i].row == sum.row && corners_[i].piece == sum.piece) {
        sum.surplus += corners_[i++].surplus;
      }
      if (sum.surplus != 0) return sum;
    }
    return std::nullopt;
  }

 private:
  std::vector<Fault> corners_;
};

const char* how_often(const Coverage::Fault& fault) {
  return fault.surplus < 0 ? "never" : "more than once";
}

class Validator {
 public:
  Validator(const Schedule& schedule, const Problem& problem)
      : schedule_(schedule),
        problem_(problem),
        sampled_(problem.op == Op::sampled),
        by_stored_rows_(follows_stored_rows(schedule, problem)) {
    const CanonicalProblem form = canonical_form(problem);
    num_outputs_ = sampled_ ? form.num_blocks : form.groups * form.grid.rows;
    output_pieces_ = {0, sampled_ ? 1 : schedule.num_pieces()};
    if (!sampled_ && !by_stored_rows_) output_of_ = coordinates_of(problem).output;
  }

  void run() {
    check_header();
    check_order();
    check_units();
    for (const Task& task : schedule_.tasks) note_outputs(task);
    for (Index i = 0; i < std::ssize(schedule_.reductions); ++i) check_reduction(i);
    check_partials();
    check_writers();
    if (!schedule_.homes.empty()) check_homes();
  }

 private:
  struct Writer {
    Range outputs;
    Range pieces;
    int tile;
    int pass;
    Sink sink;
  };
  struct Partial {
    Index output;
    const Task* task;
    // How many reductions take all of its pieces. Uses of only some pieces are counted in
    // `consumed_`.
    Index whole_uses = 0;
  };

  static void check_range(Range range, Index limit, const char* owner, Index number,
                          const char* field) {
    if (range.begin < 0 || range.begin > range.end || range.end > limit) {
      fail<ScheduleError>(owner, " ", number, " has ", field, " [", range.begin, ", ", range.end,
                          "), which is no part of [0, ", limit, ")");
    }
  }

  template <class Work>
  void check_place(const Work& work, const char* owner, Index number, Sink last_sink) const {
    if (work.tile < 0 || work.tile >= schedule_.tiles) {
      fail<ScheduleError>(owner, " ", number, " is on tile ", work.tile, " of ", schedule_.tiles);
    }
    if (work.pass < 0 || work.pass >= schedule_.passes) {
      fail<ScheduleError>(owner, " ", number, " is in pass ", work.pass, " of ", schedule_.passes);
    }
    if (work.sink > last_sink) fail<ScheduleError>(owner, " ", number, " has an impossible sink");
    if (work.pieces.size() == 0) fail<ScheduleError>(owner, " ", number, " has no pieces");
  }

  void check_header() const {
    const auto check = [](const char* field, Index value, Index most) {
      check_between<ScheduleError>(field, value, 1, most);
    };
    check("tiles", schedule_.tiles, kMaxTiles);
    check("grain", schedule_.grain, kMaxSide);
    check("the number of pieces", schedule_.num_pieces(), kMaxSide);
    check("passes", schedule_.passes,
          std::max(std::ssize(schedule_.tasks) + std::ssize(schedule_.reductions),
                   Index{kMaxPasses}));
    const auto& boundaries = schedule_.boundaries;
    if (boundaries.front() != 0 || boundaries.back() != problem_.size ||
        !std::ranges::is_sorted(boundaries)) {
      fail<ScheduleError>("boundaries must ascend from 0 to the planned size, ", problem_.size);
    }
  }

  void check_order() const {
    const Index count = problem_.pattern.num_blocks();
    if (std::ssize(schedule_.order) != count) {
      fail<ScheduleError>("order has ", schedule_.order.size(), " entries for ", count, " blocks");
    }
    if (by_stored_rows_) return;
    std::vector<bool> seen(count);
    for (const Index block : schedule_.order) {
      if (block < 0 || block >= count || seen[block]) {
        fail<ScheduleError>("order is no permutation: block ", block, " is repeated or not stored");
      }
      seen[block] = true;
    }
  }

  void check_units() const {
    Coverage units;
    units.expect({0, std::ssize(schedule_.order)}, {0, schedule_.num_pieces()});
    for (Index i = 0; i < std::ssize(schedule_.tasks); ++i) {
      const Task& task = schedule_.tasks[i];
      check_range(task.blocks, std::ssize(schedule_.order), "task", i, "blocks");
      check_range(task.pieces, schedule_.num_pieces(), "task", i, "pieces");
      check_place(task, "task", i, Sink::partial);
      units.cover(task.blocks, task.pieces);
    }
    if (const auto fault = units.first_fault()) {
      fail<ScheduleError>("block ", schedule_.order[fault->row], " is computed ", how_often(*fault),
                          " in piece ", fault->piece);
    }
  }

  // The outputs that a run of the order touches, as ascending ranges. Tasks often share a run.
  const std::vector<Range>& touched(Range run) {
    const auto [found, is_new] = touched_.try_emplace({run.begin, run.end});
    if (!is_new) return found->second;
    note_progress(run.size());
    std::vector<Range>& ranges = found->second;
    const auto add = [&](Index output) {
      if (ranges.empty() || ranges.back().end < output) ranges.push_back({output, output});
      ranges.back().end = output + 1;
    };
    if (by_stored_rows_) {
      for_each_row_of(problem_.pattern.indptr(), run, [&](Index row, Range) { add(row); });
      return ranges;
    }
    std::vector<Index> outputs;
    for (Index at = run.begin; at < run.end; ++at) {
      const Index output = sampled_ ? schedule_.order[at] : output_of_[schedule_.order[at]];
      if (outputs.empty() || outputs.back() != output) outputs.push_back(output);
    }
    if (!std::ranges::is_sorted(outputs)) std::ranges::sort(outputs);
    std::ranges::for_each(outputs, add);
    return ranges;
  }

  [[nodiscard]] Range output_pieces_of(const Task& task) const {
    return sampled_ ? output_pieces_ : task.pieces;
  }

  void note_outputs(const Task& task) {
    for (const Range outputs : touched(task.blocks)) {
      if (task.sink != Sink::partial) {
        writers_.push_back({outputs, output_pieces_of(task), task.tile, task.pass, task.sink});
        continue;
      }
      for (Index output = outputs.begin; output < outputs.end; ++output) {
        partials_.push_back({output, &task});
      }
    }
  }

  void check_reduction(Index number) {
    const Reduction& reduction = schedule_.reductions[number];
    check_range(reduction.outputs, num_outputs_, "reduction", number, "outputs");
    check_range(reduction.pieces, output_pieces_.end, "reduction", number, "pieces");
    check_range(reduction.sources, std::ssize(schedule_.sources), "reduction", number, "sources");
    check_place(reduction, "reduction", number, Sink::add);
    for (Index at = reduction.sources.begin; at < reduction.sources.end; ++at) {
      const Index source = schedule_.sources[at];
      const auto refuse = [&](const auto&... reason) {
        fail<ScheduleError>("reduction ", number, " sums partial ", source, ", which ", reason...);
      };
      if (source < 0 || source >= std::ssize(partials_)) refuse("no task makes");
      auto& [output, task, whole_uses] = partials_[source];
      if (reduction.outputs != Range{output, output + 1}) refuse("belongs to output ", output);
      if (task->pass != reduction.pass) refuse("is made in pass ", task->pass);
      if (!sampled_ && (reduction.pieces.begin < task->pieces.begin ||
                        reduction.pieces.end > task->pieces.end)) {
        refuse("does not cover its pieces");
      }
      if (reduction.pieces == output_pieces_of(*task)) {
        ++whole_uses;
      } else {
        consumed_.cover({source, source + 1}, reduction.pieces);
      }
    }
    writers_.push_back(
        {reduction.outputs, reduction.pieces, reduction.tile, reduction.pass, reduction.sink});
  }

  void check_partials() {
    for (Index number = 0; number < std::ssize(partials_); ++number) {
      const Partial& partial = partials_[number];
      if (partial.whole_uses == 1) continue;
      consumed_.add({number, number + 1}, output_pieces_of(*partial.task), partial.whole_uses - 1);
    }
    if (const auto fault = consumed_.first_fault()) {
      fail<ScheduleError>("partial ", fault->row, " is reduced ", how_often(*fault), " in piece ",
                          fault->piece);
    }
  }

  void check_writers() const {
    Coverage written;
    written.expect({0, num_outputs_}, output_pieces_);
    bool any_add = false;
    for (const Writer& writer : writers_) {
      if (writer.sink == Sink::write) written.cover(writer.outputs, writer.pieces);
      any_add = any_add || writer.sink == Sink::add;
    }
    if (const auto fault = written.first_fault()) {
      fail<ScheduleError>("output ", fault->row, " is written ", how_often(*fault), " in piece ",
                          fault->piece);
    }
    if (any_add) check_adds();
  }

  // Sweeps each output's writers by first piece, so that those that share a piece meet.
  void check_adds() const {
    std::vector<std::pair<Index, const Writer*>> visits;
    for (const Writer& writer : writers_) {
      for (Index output = writer.outputs.begin; output < writer.outputs.end; ++output) {
        visits.emplace_back(output, &writer);
      }
    }
    const auto place = [](const auto& visit) {
      return std::tie(visit.first, visit.second->pieces.begin, visit.second->pieces.end);
    };
    std::ranges::sort(visits, [&](const auto& a, const auto& b) {
      return std::pair(place(a), a.second->pass) < std::pair(place(b), b.second->pass);
    });
    // Writers of the same output and pieces are sorted by pass, so only neighbours need comparing.
    for (auto a = visits.begin(), elsewhere = a; a != visits.end(); ++a) {
      while (elsewhere != visits.end() && place(*elsewhere) == place(*a)) ++elsewhere;
      if (a + 1 != elsewhere) check_turns(a->first, *a->second, *a[1].second);
      for (auto b = elsewhere; b != visits.end() && b->first == a->first &&
                               b->second->pieces.begin < a->second->pieces.end;
           ++b) {
        check_turns(a->first, *a->second, *b->second);
      }
    }
  }

  static void check_turns(Index output, const Writer& a, const Writer& b) {
    if (a.pass == b.pass || (a.pass > b.pass ? a : b).sink == Sink::write) {
      fail<ScheduleError>("output ", output, " is added to before it is written, or twice in ",
                          "one pass, in piece ", b.pieces.begin);
    }
  }

  void check_homes() const {
    const std::vector<int>& homes = schedule_.homes;
    const std::array<Index, 4> starts = operand_starts(problem_, schedule_.num_pieces());
    if (std::ssize(homes) != starts[3]) {
      fail<ScheduleError>("homes has ", homes.size(), " entries for ", starts[3], " blocks");
    }
    for (const int home : homes) {
      if (home < 0 || home >= schedule_.tiles) {
        fail<ScheduleError>("a block is at home on tile ", home, " of ", schedule_.tiles);
      }
    }
    for (const Writer& writer : writers_) {
      for (Index piece = writer.pieces.begin; piece < writer.pieces.end; ++piece) {
        for (Index output = writer.outputs.begin; output < writer.outputs.end; ++output) {
          const int home = homes[starts[2] + piece * num_outputs_ + output];
          if (home == writer.tile) continue;
          fail<ScheduleError>("output ", output, " is written by tile ", writer.tile, " in piece ",
                              piece, ", but at home on tile ", home);
        }
      }
    }
  }

  const Schedule& schedule_;
  const Problem& problem_;
  bool sampled_;
  bool by_stored_rows_;
  Index num_outputs_;
  Range output_pieces_;
  std::vector<std::int32_t> output_of_;
  std::map<std::pair<Index, Index>, std::vector<Range>> touched_;
  std::vector<Writer> writers_;
  std::vector<Partial> partials_;
  Coverage consumed_;
};

}  // namespace

void validate(const Schedule& schedule, const Problem& problem) {
  Validator(schedule, problem).run();
}

}  // namespace tilemul
