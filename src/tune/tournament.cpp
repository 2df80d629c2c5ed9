#include "tune/tournament.hpp"

#include <algorithm>
#include <memory>

#include "cpu/spmm/executor.hpp"
#include "plan/cpu/methods.hpp"
#include "support/progress.hpp"
#include "tune/timing.hpp"

namespace tilemul {
namespace {

// A smaller gain is within the noise, and not worth a plan that differs from run to run.
constexpr double kLeastGain = 1.03;
// The cost model has not been seen to miss by a larger factor.
constexpr double kWorstEstimate = 1.7;
constexpr std::size_t kMostTilings = 12;

struct Entrant {
  Entrant(const Problem& problem, const Target& target, const ScratchOperands& scratch,
          Schedule given, const cpu::Tiling& chosen)
      : schedule(std::move(given)),
        tiling(chosen),
        product(problem, scratch,
                std::make_unique<cpu::SpmmExecutor>(problem, target, schedule, tiling)) {}

  Schedule schedule;
  cpu::Tiling tiling;
  TimedProduct product;
};

// Only two entrants exist at a time, which bounds the memory. They are timed in turns, so that
// drift in the machine's speed affects both alike.
class Tournament {
 public:
  Tournament(const Problem& problem, const Target& target, const Schedule& schedule)
      : problem_(problem), target_(target), scratch_(problem), holder_(entrant(schedule, {})) {}

  [[nodiscard]] const Entrant& holder() const { return *holder_; }

  // Returns the challenger's speed over the holder's.
  double challenge(Schedule schedule, std::optional<cpu::Tiling> tiling = {}) {
    constexpr std::size_t kFewestTurns = 3;
    constexpr std::size_t kMostTurns = 9;
    std::unique_ptr<Entrant> challenger = entrant(std::move(schedule), tiling);
    std::vector<double> ratios;
    const auto median = [&] { return ratios[ratios.size() / 2]; };
    while (ratios.size() < kFewestTurns || (ratios.size() < kMostTurns && median() > 1)) {
      note_progress(problem_.pattern.num_blocks() * problem_.size);
      const double held = holder_->product.seconds();
      ratios.push_back(held / challenger->product.seconds());
      std::ranges::sort(ratios);
    }
    if (median() > kLeastGain) holder_ = std::move(challenger);
    return median();
  }

 private:
  [[nodiscard]] std::unique_ptr<Entrant> entrant(Schedule schedule,
                                                 std::optional<cpu::Tiling> tiling) const {
    validate(schedule, problem_);
    if (!tiling) tiling = cpu::choose_tiling(canonical_form(problem_), target_, schedule);
    return std::make_unique<Entrant>(problem_, target_, scratch_, std::move(schedule), *tiling);
  }

  const Problem& problem_;
  const Target& target_;
  const ScratchOperands scratch_;
  std::unique_ptr<Entrant> holder_;
};

// The tilings to try after the best, by ascending estimate. Tilings count as one if they differ
// only in chunks that hold all the block columns.
std::vector<cpu::Tiling> runners_up(const CanonicalProblem& form, const Target& target,
                                    const Schedule& schedule) {
  std::vector<cpu::Tiling> all = cpu::candidate_tilings(form, target, schedule);
  std::erase_if(all,
                [](const cpu::Tiling& each) { return !cpu::is_granted(each.kernel->arithmetic); });
  std::ranges::stable_sort(all, {}, &cpu::Tiling::cycles);
  const auto kind_of = [&](cpu::Tiling tiling) {
    tiling.chunk_cols = std::min(tiling.chunk_cols, form.grid.cols);
    return record_of(tiling, target);
  };
  std::vector<cpu::Tiling> distinct;
  for (const cpu::Tiling& tiling : all) {
    if (tiling.cycles > kWorstEstimate * all.front().cycles || distinct.size() > kMostTilings)
      break;
    if (std::ranges::none_of(distinct, [&](const cpu::Tiling& other) {
          return kind_of(other) == kind_of(tiling);
        })) {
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
  for (const cpu::Tiling& tiling : runners_up(canonical_form(problem), target, planned.schedule))
    tournament.challenge(planned.schedule, tiling);
  planned.measured = record_of(tournament.holder().tiling, target);
  return planned;
}

}  // namespace tilemul
