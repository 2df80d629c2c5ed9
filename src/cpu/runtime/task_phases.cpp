#include "cpu/runtime/task_phases.hpp"

#include "support/buckets.hpp"

namespace tilemul::cpu {

TaskPhases::TaskPhases(const Schedule& schedule, const std::vector<Index>& outputs,
                       const std::vector<bool>& skipped)
    : passes_(schedule.passes), tiles_(schedule.tiles), has_adds_(adds_to_output(schedule)) {
  const std::vector<Task>& tasks = schedule.tasks;
  const Buckets by_tile =
      sort_into_buckets(std::ssize(tasks), tiles_, [&](Index task) { return tasks[task].tile; });
  for (const Index task : by_tile.items) {
    passes_[tasks[task].pass].tasks.push_back(task);
    passes_[tasks[task].pass].tiles.push_back(tasks[task].tile);
  }
  for (Index i = 0; i < std::ssize(schedule.reductions); ++i) {
    const Reduction& reduction = schedule.reductions[i];
    Pass& pass = passes_[reduction.pass];
    if (!skipped[i]) (reduction.sources.size() == 0 ? pass.zero_fills : pass.sums).push_back(i);
  }

  std::vector<Index> slots_used(schedule.passes);
  std::vector<Source> partials;
  for (Index task = 0; task < std::ssize(tasks); ++task) {
    Index& used = slots_used[tasks[task].pass];
    first_slot_.push_back(used);
    if (tasks[task].sink != Sink::partial) continue;
    for (Index i = 0; i < outputs[task]; ++i) partials.push_back({task, used++});
    num_slots_ = std::max(num_slots_, used);
  }
  sources_.resize(schedule.sources.size());
  for (const Reduction& reduction : schedule.reductions) {
    for (Index at = reduction.sources.begin; at < reduction.sources.end; ++at) {
      sources_[at] = partials[schedule.sources[at]];
    }
  }
}

std::size_t TaskPhases::memory_bytes() const {
  std::size_t bytes = bytes_of(passes_) + bytes_of(first_slot_) + bytes_of(sources_);
  for (const Pass& pass : passes_) {
    bytes += bytes_of(pass.tasks) + bytes_of(pass.tiles) + bytes_of(pass.zero_fills) +
             bytes_of(pass.sums);
  }
  return bytes;
}

}  // namespace tilemul::cpu
