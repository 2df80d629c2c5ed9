#include <algorithm>

#include "plan/chip/passes.hpp"
#include "support/buckets.hpp"

namespace tilemul {
namespace {

class Router {
 public:
  Router(const Space& space, Schedule& schedule)
      : schedule_(schedule), data_(space, schedule), first_output_(data_.outputs().begin) {
    for (Index task = 0; task < std::ssize(schedule.tasks); ++task) {
      for (const Index datum : data_.writes(schedule.tasks[task])) {
        sums_.push_back({datum - first_output_, task});
      }
    }
    sums_of_ = sort_into_buckets(std::ssize(sums_), data_.outputs().size(),
                                 [&](Index sum) { return sums_[sum].output; });
  }

  void choose_sinks() {
    std::vector<bool> is_local(data_.outputs().size());
    for (Index output = 0; output < std::ssize(is_local); ++output) {
      const auto sums = sums_of_[output];
      is_local[output] = std::ranges::adjacent_find(sums, [&](Index a, Index b) {
                           return maker(a).tile != maker(b).tile || maker(a).pass == maker(b).pass;
                         }) == sums.end();
    }
    for (Index sum = 0; sum < std::ssize(sums_); ++sum) {
      const auto [output, task] = sums_[sum];
      const Sink own = sums_of_[output].front() == sum ? Sink::write : Sink::add;
      Sink& sink = schedule_.tasks[task].sink;
      if (sum == 0 || sums_[sum - 1].task != task) sink = own;
      if (!is_local[output] || sink != own) sink = Sink::partial;
    }
  }

  void add_reductions() {
    std::vector<Index> partial_of(sums_.size());
    for (Index sum = 0, partials = 0; sum < std::ssize(sums_); ++sum) {
      if (maker(sum).sink == Sink::partial) partial_of[sum] = partials++;
    }
    const Index per_piece = data_.space().counts[data_.space().operands[2]];
    for (Index output = 0; output < data_.outputs().size(); ++output) {
      const Index line = output % per_piece;
      const Index piece = output / per_piece;
      Reduction reduction{.outputs = {line, line + 1},
                          .pieces = {piece, piece + 1},
                          .tile = schedule_.homes[first_output_ + output]};
      const auto sums = sums_of_[output];
      if (sums.empty()) add_zeros(reduction);
      for (auto sum = sums.begin(); sum != sums.end(); reduction.sink = Sink::add) {
        reduction.pass = maker(*sum).pass;
        reduction.sources.begin = std::ssize(schedule_.sources);
        for (; sum != sums.end() && maker(*sum).pass == reduction.pass; ++sum) {
          if (maker(*sum).sink == Sink::partial) schedule_.sources.push_back(partial_of[*sum]);
        }
        reduction.sources.end = std::ssize(schedule_.sources);
        if (reduction.sources.size() > 0) schedule_.reductions.push_back(reduction);
      }
    }
  }

 private:
  // What one task computes of one output.
  struct Sum {
    Index output;
    Index task;
  };

  [[nodiscard]] const Task& maker(Index sum) const { return schedule_.tasks[sums_[sum].task]; }

  void add_zeros(const Reduction& zeros) {
    std::vector<Reduction>& all = schedule_.reductions;
    if (!all.empty() && all.back().sources.size() == 0 && all.back().tile == zeros.tile &&
        all.back().pieces == zeros.pieces && all.back().outputs.end == zeros.outputs.begin) {
      ++all.back().outputs.end;
    } else {
      all.push_back(zeros);
    }
  }

  Schedule& schedule_;
  DataMap data_;
  Index first_output_;
  std::vector<Sum> sums_;
  Buckets sums_of_;
};

}  // namespace

void route_outputs(const Space& space, Homing homing, Schedule& schedule) {
  Router router(space, schedule);
  router.choose_sinks();
  schedule.homes = place_homes(space, schedule, homing, std::move(schedule.homes));
  router.add_reductions();
}

}  // namespace tilemul
