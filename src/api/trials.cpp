#include "api/trials.hpp"

#include <algorithm>
#include <chrono>
#include <memory>

#include "api/operands.hpp"
#include "cpu/product.hpp"
#include "matrix/grid.hpp"
#include "plan/methods/methods.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

constexpr const char* kTilingKey = "measured.tiling";
// Less than this is within the noise, and not worth a plan that differs from run to run.
constexpr double kLeastGain = 1.03;
// The cost model has not been seen to miss by more.
constexpr double kWorstEstimate = 1.7;
constexpr std::size_t kMostTilings = 12;

// What a saved plan knows its tiling by. It only ever selects among the loading machine's own.
std::vector<Index> signature_of(const Tiling& tiling, const Target& host) {
  return {host.vector_bytes, tiling.vector_path ? 0 : tiling.vectors,
          tiling.packs ? tiling.chunk_lines : 0, tiling.tallest_stack};
}

// Zeros in place of the caller's operands, row-major.
struct Scratch {
  explicit Scratch(const Problem& problem)
      : values(Array::zeros(problem.dtype, values_shape({}, problem.pattern))),
        dense(Array::zeros(problem.dtype, shape_of(problem, frame_of(problem).shape.cols))),
        out(Array::zeros(*problem.out_dtype, shape_of(problem, frame_of(problem).shape.rows))) {}

  static Dims shape_of(const Problem& problem, Index side) {
    Dims shape;
    if (const auto groups = problem.pattern.groups()) shape.push_back(*groups);
    shape.push_back(problem.op == Op::sparse_dense ? side : problem.size);
    shape.push_back(problem.op == Op::sparse_dense ? problem.size : side);
    return shape;
  }

  Array values;
  Array dense;
  Array out;
};

// A bound product. Its executor borrows the schedule.
struct Entrant {
  Entrant(const Problem& problem, const Target& target, const Scratch& scratch, Schedule given,
          const Tiling& chosen)
      : schedule(std::move(given)),
        tiling(chosen),
        executor(problem, target, schedule, tiling),
        packed(executor.pack(blocks_of(ConstView(scratch.values.view()), {}), {})),
        call(product_call(problem, packed.view(), true, scratch.dense.view(), scratch.out.view(),
                          {})) {}

  // The first run of a turn brings the entrant's data back into the caches.
  [[nodiscard]] double seconds() const {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds kShortestTurn{300};
    executor.run(call, {});
    const Clock::time_point start = Clock::now();
    Index runs = 0;
    for (; runs == 0 || Clock::now() - start < kShortestTurn; ++runs) executor.run(call, {});
    return std::chrono::duration<double>(Clock::now() - start).count() / real(runs);
  }

  Schedule schedule;
  Tiling tiling;
  cpu::ProductExecutor executor;
  Array packed;
  ProductCall call;
};

// Two entrants at a time, which bounds the memory, take turns, which evens out a drifting machine.
class Tournament {
 public:
  Tournament(const Problem& problem, const Target& target, const Schedule& schedule)
      : problem_(problem), target_(target), scratch_(problem), holder_(entrant(schedule, {})) {}

  [[nodiscard]] const Entrant& holder() const { return *holder_; }

  // Returns the challenger's speed over the holder's.
  double challenge(Schedule schedule, std::optional<Tiling> tiling = {}) {
    constexpr std::size_t kFewestTurns = 3;
    constexpr std::size_t kMostTurns = 9;
    std::unique_ptr<Entrant> challenger = entrant(std::move(schedule), tiling);
    std::vector<double> ratios;
    const auto median = [&] { return ratios[ratios.size() / 2]; };
    while (ratios.size() < kFewestTurns || (ratios.size() < kMostTurns && median() > 1)) {
      note_progress(problem_.pattern.num_blocks() * problem_.size);
      const double held = holder_->seconds();
      ratios.push_back(held / challenger->seconds());
      std::sort(ratios.begin(), ratios.end());
    }
    if (median() > kLeastGain) holder_ = std::move(challenger);
    return median();
  }

 private:
  [[nodiscard]] std::unique_ptr<Entrant> entrant(Schedule schedule,
                                                 std::optional<Tiling> tiling) const {
    validate(schedule, problem_);
    if (!tiling) tiling = choose_tiling(frame_of(problem_), target_, schedule);
    return std::make_unique<Entrant>(problem_, target_, scratch_, std::move(schedule), *tiling);
  }

  const Problem& problem_;
  const Target& target_;
  const Scratch scratch_;
  std::unique_ptr<Entrant> holder_;
};

// By ascending estimate, without the lowest. Chunks that hold all the input lines are alike.
std::vector<Tiling> runners_up(const Frame& frame, const Target& target, const Schedule& schedule) {
  std::vector<Tiling> all = candidate_tilings(frame, target, schedule);
  std::stable_sort(all.begin(), all.end(),
                   [](const Tiling& a, const Tiling& b) { return a.cycles < b.cycles; });
  const auto kind_of = [&](Tiling tiling) {
    tiling.chunk_lines = std::min(tiling.chunk_lines, frame.grid.cols);
    return signature_of(tiling, target);
  };
  std::vector<Tiling> distinct;
  for (const Tiling& tiling : all) {
    if (tiling.cycles > kWorstEstimate * all.front().cycles || distinct.size() > kMostTilings)
      break;
    if (std::none_of(distinct.begin(), distinct.end(),
                     [&](const Tiling& other) { return kind_of(other) == kind_of(tiling); })) {
      distinct.push_back(tiling);
    }
  }
  distinct.erase(distinct.begin());
  return distinct;
}

}  // namespace

Planned measured(const Problem& problem, const Target& target, const PlanOptions& options,
                 Planned planned) {
  if (target.gpu || target.chip || problem.op == Op::sampled || problem.size == 0 ||
      problem.pattern.num_blocks() == 0) {
    return planned;
  }
  Tournament tournament(problem, target, planned.schedule);
  if (options.method == "auto" && planned.schedule.passes == 1) {
    for_other_rows(problem, target, options, planned.schedule,
                   [&](Schedule other) { tournament.challenge(std::move(other)); });
    if (auto regrouped =
            schedule_regrouped(problem, target, options, tournament.holder().schedule.tiles)) {
      planned.details["measured.regrouped_speed"] = tournament.challenge(*std::move(regrouped));
    }
  }
  planned.schedule = tournament.holder().schedule;
  for (const Tiling& tiling : runners_up(frame_of(problem), target, planned.schedule))
    tournament.challenge(planned.schedule, tiling);
  planned.details[kTilingKey] = signature_of(tournament.holder().tiling, target);
  return planned;
}

Tiling tiling_of(const Problem& problem, const Target& host, const Planned& planned) {
  const Frame frame = frame_of(problem);
  if (const auto kept = planned.details.find(kTilingKey); kept != planned.details.end()) {
    for (const Tiling& tiling : candidate_tilings(frame, host, planned.schedule)) {
      if (kept->second == Detail(signature_of(tiling, host))) return tiling;
    }
  }
  return choose_tiling(frame, host, planned.schedule);
}

}  // namespace tilemul
