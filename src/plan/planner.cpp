#include "plan/planner.hpp"

#include <cmath>
#include <limits>

#include "matrix/support.hpp"
#include "plan/chip/passes.hpp"
#include "plan/cost.hpp"
#include "plan/cpu/methods.hpp"
#include "plan/gpu/thread_blocks.hpp"
#include "plan/partition_rows.hpp"

namespace tilemul {
namespace {

constexpr std::array kMethods{
    Method{.name = "rows", .cut = cut_rows},
    Method{.name = "strip", .cut = cut_strip, .partitions = Method::lines},
    Method{.name = "stripv0", .cut = cut_stripv0, .partitions = Method::lines},
    Method{.name = "block",
           .cut = cut_block,
           .most_units = kMostChunkedUnits,
           .partitions = Method::units},
    Method{.name = "block-naive", .cut = cut_block_naive, .most_units = kMostChunkedUnits},
    Method{.name = "block-group2", .cut = cut_block_group2, .most_units = kMostChunkedUnits},
    Method{.name = "static", .cut = cut_static, .keeps_memory_share = true},
};

// Pass counts to try in turn. Once one fits, bisection finds the fewest above the previous rung.
constexpr std::array<Index, 16> kPassLadder{1,  2,  3,  4,  5,  6,  7,   8,
                                            12, 16, 24, 32, 48, 64, 128, 256};

void check_options(const PlanOptions& options) {
  constexpr int kMostTasksPerTile = 1024;
  check_between("grain", options.grain, 1, kMaxSide);
  check_between("tasks_per_tile", options.tasks_per_tile, 1, kMostTasksPerTile);
  check_between("passes", options.passes.value_or(1), 1, kMaxPasses);
  check_between("memory_cycle_ratio", options.memory_cycle_ratio, 0, 1);
  check_between("memory_share", options.memory_share, 0.001, 1);
  check_between("bands", options.bands.value_or(1), 1, kMaxTiles);
  check_between("size_split", options.size_split.value_or(1), 1, kMaxTiles);
}

Index tile_bytes_of(const Target& target) {
  constexpr Index kNoLimit = std::numeric_limits<Index>::max();
  return target.chip ? target.chip->tile_bytes.value_or(kNoLimit) : kNoLimit;
}

[[noreturn]] void refuse(const Target& target, Index needed, std::string_view plan) {
  throw CapacityError(concat("the plan needs ", needed, " bytes on a tile, but the target has ",
                             tile_bytes_of(target), " (", plan, ")"),
                      needed);
}

struct Attempt {
  Planned planned;
  // The least memory that a tile must have for this plan to be allowed.
  Index needed_bytes;
  double seconds;
};

class Planner {
 public:
  Planner(const Problem& problem, const Target& target, const PlanOptions& options)
      : space_(problem), target_(target), options_(options) {
    space_.check_homes(1);
  }

  Planned by(const Method& method) const { return accept(with_fewest_passes(method)); }

  Planned by_best_method() const {
    Details verdicts;
    std::optional<Attempt> best;
    const auto rank = [&](const Attempt& attempt) {
      return std::pair(fits(attempt) ? 0 : attempt.needed_bytes, attempt.seconds);
    };
    for (const Method& method : std::span(kMethods).subspan(1)) {
      if (const Index steps = steps_of(method); steps > kMostPartitioningSteps) {
        verdicts[concat("skipped.", method.name)] =
            concat("planning would take too long: ", steps, " steps of the partitioner");
        continue;
      }
      Attempt attempt = with_fewest_passes(method);
      if (fits(attempt)) {
        verdicts[concat("estimates.", method.name)] = attempt.seconds;
      } else {
        verdicts[concat("refused.", method.name)] = attempt.needed_bytes;
      }
      if (!best || rank(attempt) < rank(*best)) best = std::move(attempt);
    }
    best->planned.details.merge(verdicts);
    return accept(*std::move(best));
  }

 private:
  [[nodiscard]] Index steps_of(const Method& method) const {
    if (method.partitions == Method::nothing) return 0;
    const Index blocks = space_.counts[kBlock];
    const Index grains = ceil_div(space_.problem.size, options_.grain);
    const bool by_units = method.partitions == Method::units;
    const Index pins =
        by_units ? 2 * std::max(blocks, std::min(blocks * grains, method.most_units)) : blocks;
    const Index parts =
        by_units ? target_.tiles : ceil_div(target_.tiles, std::max<Index>(grains, 1));
    return partitioning_steps(pins, parts);
  }

  [[nodiscard]] bool fits(const Attempt& attempt) const {
    return attempt.needed_bytes <= tile_bytes_of(target_);
  }

  [[nodiscard]] Planned accept(Attempt attempt) const {
    if (fits(attempt)) return std::move(attempt.planned);
    const int passes = attempt.planned.schedule.passes;
    refuse(
        target_, attempt.needed_bytes,
        concat("method ", attempt.planned.method, " in ", passes, passes == 1 ? " pass" : " passes",
               "; the operands alone take ", ceil_div(space_.total_bytes(), target_.tiles),
               " on each of ", target_.tiles, " tiles"));
  }

  [[nodiscard]] Attempt attempt(const Method& method, Slicing slicing, bool frugal) const {
    Planned planned = schedule_passes(space_, target_, options_, method, slicing, frugal);
    const Report report = account_for(space_, target_, planned.schedule, planned.schedule.homes);
    Index needed = report.peak_tile_bytes;
    for (const TileReport& tile : report.per_tile) {
      const double temporary = real(tile.peak_bytes() - tile.resident_bytes());
      if (!method.keeps_memory_share) break;
      needed = std::max(needed, static_cast<Index>(std::min(
                                    std::ceil(temporary / options_.memory_share), 0x1p62)));
    }
    return {std::move(planned), needed, report.estimated_seconds};
  }

  static void keep_smaller(Attempt& smallest, Attempt other) {
    if (other.needed_bytes < smallest.needed_bytes) smallest = std::move(other);
  }

  [[nodiscard]] Attempt with_passes(const Method& method, Index passes) const {
    std::vector<Slicing> slicings{slicing_for(space_, options_, passes)};
    // Also tries slicing only the blocks, which helps a tile that would copy the same blocks in
    // every pass. Methods that partition units skip this, as a partition for each slice takes too
    // long.
    if (slicings[0].size > 1 && method.partitions != Method::units) slicings.push_back({1, passes});
    Attempt smallest = attempt(method, slicings[0], false);
    if (slicings.size() > 1) keep_smaller(smallest, attempt(method, slicings[1], false));
    for (const Slicing slicing : slicings) {
      if (method.keeps_memory_share && !fits(smallest)) {
        keep_smaller(smallest, attempt(method, slicing, true));
      }
    }
    return smallest;
  }

  // If no number of passes fits, returns the attempt that needs the least memory.
  [[nodiscard]] Attempt with_fewest_passes(const Method& method) const {
    Attempt smallest = with_passes(method, options_.passes.value_or(1));
    if (options_.passes || fits(smallest)) return smallest;
    // More passes than units would be empty.
    const Index units = space_.counts[kBlock] * ceil_div(space_.problem.size, options_.grain);
    const bool is_hopeless = space_.total_bytes() / target_.tiles > tile_bytes_of(target_);
    for (std::size_t rung = 1; rung < kPassLadder.size() && kPassLadder[rung - 1] < units; ++rung) {
      // If the operands alone do not fit, one attempt is enough to report the memory needed.
      constexpr Index kManyPasses = 32;
      if (is_hopeless && kPassLadder[rung] != kManyPasses) continue;
      keep_smaller(smallest, with_passes(method, kPassLadder[rung]));
      if (fits(smallest)) return bisect_passes(method, kPassLadder[rung - 1], std::move(smallest));
    }
    return smallest;
  }

  [[nodiscard]] Attempt bisect_passes(const Method& method, Index too_few, Attempt enough) const {
    while (too_few + 1 < enough.planned.schedule.passes) {
      const Index middle = (too_few + enough.planned.schedule.passes) / 2;
      if (Attempt fewer = with_passes(method, middle); fits(fewer)) {
        enough = std::move(fewer);
      } else {
        too_few = middle;
      }
    }
    return enough;
  }

  const Space space_;
  const Target& target_;
  const PlanOptions& options_;
};

}  // namespace

std::vector<std::string_view> method_names() {
  std::vector<std::string_view> names;
  names.reserve(kMethods.size());
  for (const Method& method : kMethods) names.push_back(method.name);
  return names;
}

Planned make_schedule(const Problem& problem, const Target& target, const PlanOptions& options) {
  check_options(options);
  const bool is_auto = options.method == "auto";
  if (is_auto && target.chip) return Planner(problem, target, options).by_best_method();
  const std::string_view name = is_auto ? kMethods[0].name : options.method;
  if (name == kMethods[0].name && !target.chip && options.passes.value_or(1) == 1) {
    const auto schedule = target.gpu ? schedule_thread_blocks : schedule_rows;
    return {schedule(problem, target, options), std::string(name)};
  }
  for (const Method& method : kMethods) {
    if (method.name == name) return Planner(problem, target, options).by(method);
  }
  fail<ArgumentError>("unknown method ", quote(name), "; expected one of auto, ",
                      joined(method_names()));
}

void check_fit(const Problem& problem, const Target& target, const Schedule& schedule) {
  if (!target.chip) return;
  if (schedule.tiles > target.tiles) {
    fail<ScheduleError>("the schedule has ", schedule.tiles, " tiles, but the target ",
                        target.tiles);
  }
  if (!target.chip->tile_bytes) return;
  const Index needed = report_on(problem, target, schedule).peak_tile_bytes;
  if (needed > *target.chip->tile_bytes) refuse(target, needed, "the given schedule");
}

std::vector<int> homes_of(const Problem& problem, const Schedule& schedule) {
  if (!schedule.homes.empty()) return schedule.homes;
  const Space space(problem);
  space.check_homes(schedule.num_pieces());
  return place_homes(space, schedule);
}

Report report_on(const Problem& problem, const Target& target, const Schedule& schedule) {
  return account_for(Space(problem), target, schedule, homes_of(problem, schedule));
}

}  // namespace tilemul
