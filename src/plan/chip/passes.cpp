#include "plan/chip/passes.hpp"

#include <algorithm>

#include "support/numbers.hpp"

namespace tilemul {
namespace {

// Each piece costs the planner a visit to every block and line.
Index affordable_pieces(const Space& space, Index most_units) {
  return std::max<Index>(
      1, most_units / (1 + space.counts[kBlock] + space.counts[kRow] + space.counts[kCol]));
}

Index grains_of(const Space& space, const PlanOptions& options) {
  return std::max<Index>(1, ceil_div(space.problem.size, options.grain));
}

// Cuts the blocks into even runs. A cut prefers a nearby row end, since a cut row must be added to.
std::vector<Index> cut_blocks(const Space& space, std::span<const Index> blocks, Index parts) {
  const Index count = std::ssize(blocks);
  std::vector<Index> cuts{0};
  for (Index part = 1; part < parts; ++part) {
    const Index even = ceil_div(count * part, parts);
    Index cut = even;
    for (Index shift = count / parts / 8; shift >= 0; --shift) {
      for (const Index at : {even - shift, even + shift}) {
        if (at < count && space.rows[blocks[at - 1]] != space.rows[blocks[at]]) cut = at;
      }
    }
    cuts.push_back(cut);
  }
  cuts.push_back(count);
  return cuts;
}

Lines lines_at(std::span<const Index> blocks, const std::vector<std::int32_t>& line_of) {
  std::vector<std::int32_t> lines;
  lines.reserve(blocks.size());
  for (const Index block : blocks) lines.push_back(line_of[block]);
  return Lines(std::move(lines));
}

class Assembler {
 public:
  Assembler(const Space& space, const Target& target, const PlanOptions& options, Slicing slicing)
      : space_(space),
        target_(target),
        options_(options),
        slicing_(slicing),
        stretches_(even_boundaries(space.problem.size, slicing.size, options.grain)),
        schedule_{.tiles = target.tiles,
                  .passes = static_cast<int>(slicing.size * slicing.blocks),
                  .grain = options.grain} {}

  Planned run(const Method& method, bool frugal) {
    const Buckets by_row = sort_into_buckets(space_.counts[kBlock], space_.counts[kRow],
                                             [&](Index block) { return space_.rows[block]; });
    std::vector<Index> computed;
    std::vector<Index> cleared;
    for (const Index block : by_row.items) {
      (space_.is_computed(block) ? computed : cleared).push_back(block);
    }
    Index width = 1;
    for (Index i = 0; i < slicing_.size; ++i)
      width = std::max(width, stretches_[i + 1] - stretches_[i]);
    const Index most_pieces = std::max<Index>(
        1, std::min(grains_of(space_, options_), affordable_pieces(space_, method.most_units)) /
               slicing_.size);

    Planned planned{.method = std::string(method.name)};
    Homing homing = Homing::lightest;
    const std::vector<Index> cuts = cut_blocks(space_, computed, slicing_.blocks);
    for (Index part = 0; part < slicing_.blocks; ++part) {
      const auto blocks = std::span(computed).subspan(cuts[part], cuts[part + 1] - cuts[part]);
      if (blocks.empty()) continue;
      const Slice slice{space_,
                        target_,
                        options_,
                        lines_at(blocks, space_.rows),
                        lines_at(blocks, space_.cols),
                        width,
                        most_pieces,
                        pieces_,
                        frugal};
      Cutting cutting = method.cut(slice);
      if (!pieces_) {
        set_pieces(cutting.pieces);
        planned.details = std::move(cutting.details);
        homing = cutting.homing;
      }
      add_tasks(cutting, blocks, part);
      add_homes(cutting, blocks, slice);
    }
    if (!pieces_) set_pieces(1);
    add_cleared(cleared);
    route_outputs(space_, homing, schedule_);
    planned.schedule = std::move(schedule_);
    planned.details["size_slices"] = slicing_.size;
    planned.details["block_slices"] = slicing_.blocks;
    return planned;
  }

 private:
  void set_pieces(Index pieces) {
    pieces_ = pieces;
    schedule_.boundaries = {0};
    for (Index i = 0; i < slicing_.size; ++i) {
      const std::vector<Index> within =
          even_boundaries(stretches_[i + 1] - stretches_[i], pieces, options_.grain);
      for (Index piece = 1; piece <= pieces; ++piece) {
        schedule_.boundaries.push_back(stretches_[i] + within[piece]);
      }
    }
    space_.check_homes(schedule_.num_pieces());
    data_.emplace(space_, schedule_);
    schedule_.homes.assign(data_->count(), kNoHome);
  }

  void add_tasks(const Cutting& cutting, std::span<const Index> blocks, Index part) {
    const Index first = std::ssize(schedule_.order);
    for (const Index block : cutting.order) schedule_.order.push_back(blocks[block]);
    for (Index stretch = 0; stretch < slicing_.size; ++stretch) {
      const Index piece = stretch * cutting.pieces;
      for (const Task& task : cutting.tasks) {
        schedule_.tasks.push_back({{first + task.blocks.begin, first + task.blocks.end},
                                   {piece + task.pieces.begin, piece + task.pieces.end},
                                   task.tile,
                                   static_cast<int>(part * slicing_.size + stretch)});
      }
    }
  }

  void add_homes(const Cutting& cutting, std::span<const Index> blocks, const Slice& slice) {
    for (Index i = 0; i < std::ssize(cutting.homes[kBlock]); ++i) {
      schedule_.homes[data_->datum(kBlock, blocks[i], 0)] = cutting.homes[kBlock][i];
    }
    for (const Part part : {kRow, kCol}) {
      const Lines& lines = slice.lines(part);
      const std::vector<int>& homes = cutting.homes[part];
      for (Index i = 0; i < std::ssize(homes) * slicing_.size; ++i) {
        const Index datum =
            data_->datum(part, lines.old_numbers[i % lines.count()], i / lines.count());
        schedule_.homes[datum] = homes[i % std::ssize(homes)];
      }
    }
  }

  // Blocks outside the triangle need no inputs, so no method has to weigh them.
  void add_cleared(std::span<const Index> blocks) {
    const Range run{std::ssize(schedule_.order), std::ssize(schedule_.order) + std::ssize(blocks)};
    schedule_.order.insert(schedule_.order.end(), blocks.begin(), blocks.end());
    const Index parts = std::min<Index>(run.size(), target_.tiles);
    for (Index part = 0; part < parts; ++part) {
      schedule_.tasks.push_back({even_part(run, part, parts),
                                 {0, schedule_.num_pieces()},
                                 static_cast<int>(target_.tiles - 1 - part),
                                 schedule_.passes - 1});
    }
  }

  const Space& space_;
  const Target& target_;
  const PlanOptions& options_;
  Slicing slicing_;
  std::vector<Index> stretches_;
  Schedule schedule_;
  // The number of pieces in each stretch of the free dimension.
  std::optional<Index> pieces_;
  std::optional<DataMap> data_;
};

}  // namespace

Slicing slicing_for(const Space& space, const PlanOptions& options, Index passes) {
  Index size = std::min({passes, grains_of(space, options), affordable_pieces(space, kMostUnits)});
  while (passes % size != 0) --size;
  return {size, passes / size};
}

Planned schedule_passes(const Space& space, const Target& target, const PlanOptions& options,
                        const Method& method, Slicing slicing, bool frugal) {
  return Assembler(space, target, options, slicing).run(method, frugal);
}

}  // namespace tilemul
