#pragma once

#include <algorithm>
#include <vector>

#include "cpu/runtime/team.hpp"
#include "cpu/runtime/workspace.hpp"
#include "matrix/support.hpp"
#include "schedule/runs.hpp"

namespace tilemul::cpu {

/// A valid schedule, sorted into phases for a team, with a slot of memory for each partial.
class TaskPhases {
 public:
  TaskPhases() = default;
  /// `outputs` says how many outputs each task touches. Reductions marked in `skipped` are left
  /// out.
  TaskPhases(const Schedule& schedule, const std::vector<Index>& outputs,
             const std::vector<bool>& skipped);

  /// Whether outputs are added to, so that their sums must be carried from pass to pass.
  [[nodiscard]] bool has_adds() const { return has_adds_; }
  /// The most slots that one pass needs. All passes use the same slots.
  [[nodiscard]] Index num_slots() const { return num_slots_; }
  [[nodiscard]] Index first_slot(Index task) const { return first_slot_[task]; }

  struct Source {
    Index task;
    Index slot;
  };
  /// Where the partial at this position of Schedule::sources lies.
  [[nodiscard]] Source source(Index position) const { return sources_[position]; }
  [[nodiscard]] std::size_t memory_bytes() const;

  /// Runs every pass on `matrices` matrices. Calls compute(worker, task, matrix, slice) for
  /// `slices` slices of each task, and reduce(reduction, matrix) once the partials are there.
  template <class Compute, class Reduce>
  void run(const Team& team, const Workspace& workspace, Index matrices, Index slices,
           const Compute& compute, const Reduce& reduce) const {
    const auto reducer = [&](const std::vector<Index>& reductions) {
      const Index count = std::ssize(reductions) * matrices;
      const Index bunch = std::max<Index>(1, count / (Index{4} * team.size()));
      const WorkQueue queue(workspace.queue(1), team.size(), [&](Index worker) {
        return ceil_div(count, bunch) * worker / team.size();
      });
      return [&reduce, &reductions, queue, count, bunch, matrices](int worker) {
        queue.drain(worker, [&](Index item) {
          for (Index i = item * bunch; i < std::min(count, (item + 1) * bunch); ++i) {
            reduce(reductions[i / matrices], i % matrices);
          }
        });
      };
    };
    const Index per_task = matrices * slices;
    for (const Pass& pass : passes_) {
      const WorkQueue queue(workspace.queue(0), team.size(), [&](Index worker) {
        const Index tile = ceil_div(tiles_ * worker, team.size());
        return per_task * (std::ranges::lower_bound(pass.tiles, tile) - pass.tiles.begin());
      });
      const auto fill_zeros = reducer(pass.zero_fills);
      team.run([&](int worker) {
        queue.drain(worker, [&](Index item) {
          compute(worker, pass.tasks[item / per_task], item % per_task / slices, item % slices);
        });
        if (!pass.zero_fills.empty()) fill_zeros(worker);
      });
      if (!pass.sums.empty()) team.run(reducer(pass.sums));
    }
  }

 private:
  struct Pass {
    /// The pass's tasks, sorted by tile, and the tile of each.
    std::vector<Index> tasks;
    std::vector<int> tiles;
    /// Reductions without sources need not wait for the tasks.
    std::vector<Index> zero_fills;
    std::vector<Index> sums;
  };

  std::vector<Pass> passes_;
  std::vector<Index> first_slot_;
  std::vector<Source> sources_;
  Index tiles_ = 1;
  Index num_slots_ = 0;
  bool has_adds_ = false;
};

}  // namespace tilemul::cpu
