#include "cpu/sampled.hpp"

namespace tilemul::cpu {
namespace {

// What one kernel call takes: a multiple of every register tile's width.
constexpr Index kBunchStrips = 48;
// A round's share of B should stay in the L3 cache, and a strip of it in L1 or L2.
constexpr Index kRoundBytes = Index{8} << 20;
constexpr Index kShortestRound = 256;
constexpr Index kLongestRound = 1024;

}  // namespace

SampledExecutor::SampledExecutor(const Problem& problem, const Target& target,
                                 const Schedule& schedule, const SampledTiling& tiling)
    : problem_(problem),
      target_(target),
      schedule_(schedule),
      frame_(frame_of(problem)),
      tiling_(tiling),
      sum_(sum_type(problem.dtype)),
      lanes_(target.vector_bytes / size_of(sum_)),
      choice_(kernels_for(target.isa, problem.dtype)),
      store_(choice_, sum_),
      strips_(tiling_.dots ? frame_.block.cols : ceil_div(frame_.block.cols, lanes_)),
      sums_width_(tiling_.dots ? frame_.block.cols : strips_ * lanes_),
      bunch_(std::max<Index>(1, kBunchStrips / strips_)) {
  const BlockLines lines = lines_of(problem);
  const DistinctRuns distinct(schedule);
  std::vector<Range> run_rows;
  for (const Range run : distinct.runs) {
    const Index first = std::ssize(rows_);
    add_run(run, lines);
    run_rows.push_back({first, std::ssize(rows_)});
  }
  std::vector<Index> outputs;
  for (const Index run : distinct.of_task) {
    task_rows_.push_back(run_rows[run]);
    outputs.push_back(distinct.runs[run].size());
  }
  agenda_ = Agenda(schedule, outputs, std::vector<bool>(schedule.reductions.size()));

  const auto column_of = [&](Index block) {
    return lines.output[block] / frame_.grid.rows * frame_.grid.cols + lines.input[block];
  };
  std::vector<std::int32_t> place(frame_.groups * frame_.grid.cols, -1);
  for (Index block = 0; block < frame_.num_blocks; ++block) place[column_of(block)] = 0;
  for (std::int32_t column = 0; column < std::ssize(place); ++column) {
    if (place[column] < 0) continue;
    place[column] = static_cast<std::int32_t>(used_columns_.size());
    used_columns_.push_back(column);
  }
  column_place_.resize(frame_.num_blocks);
  for (Index block = 0; block < frame_.num_blocks; ++block)
    column_place_[block] = place[column_of(block)];
}

void SampledExecutor::add_run(Range run, const BlockLines& lines) {
  const Index first = std::ssize(blocks_);
  blocks_.insert(blocks_.end(), schedule_.order.begin() + run.begin,
                 schedule_.order.begin() + run.end);
  if (!std::is_sorted(blocks_.begin() + first, blocks_.end()))
    std::sort(blocks_.begin() + first, blocks_.end());
  for (Index at = first; at < std::ssize(blocks_); ++at) {
    const Index block = blocks_[at];
    const Index line = lines.output[block];
    if (at == first || rows_.back().line != line) rows_.push_back({line, {at, at}, {at, at}});
    Row& row = rows_.back();
    row.blocks.end = at + 1;
    if (reaches_triangle(problem_.keep, frame_.block, line % frame_.grid.rows,
                         lines.input[block])) {
      row.computed = {row.computed.size() == 0 ? at : row.computed.begin, at + 1};
    }
  }
}

Index SampledExecutor::packed_columns() const {
  return std::max<Index>(1, std::ssize(used_columns_) * frame_.block.cols);
}

Index SampledExecutor::longest_round() const {
  return std::clamp(kRoundBytes / size_of(sum_) / packed_columns(), kShortestRound, kLongestRound) /
         16 * 16;
}

Index SampledExecutor::depth_of_carry() const {
  return ceil_div(frame_.num_blocks * frame_.block.area(), packed_columns());
}

Index SampledExecutor::round_depth(Index depth) const {
  const Index rounds = std::max<Index>(1, ceil_div(depth, longest_round()));
  const Index round = round_up(ceil_div(depth, rounds), 16);
  // Carrying sums between rounds must not take more memory than packing all of B would.
  return round + depth_of_carry() <= depth ? round : depth;
}

Demand SampledExecutor::demand(Index round, bool carries) const {
  const Index unit = size_of(sum_);
  const Index area = frame_.block.area();
  Demand demand;
  demand.per_worker[Demand::kOperand] = frame_.block.rows * round * unit;
  demand.per_worker[Demand::kSums] = bunch_ * frame_.block.rows * sums_width_ * unit;
  demand.per_matrix[Demand::kStaged] = Dims{packed_columns(), round, unit}.product();
  demand.per_matrix[Demand::kPartials] =
      agenda_.num_slots() * area * size_of(*problem_.partial_dtype);
  demand.per_matrix[Demand::kCarry] = carries ? frame_.num_blocks * area * unit : 0;
  return demand;
}

std::size_t SampledExecutor::memory_bytes() const {
  return bytes_of(blocks_) + bytes_of(rows_) + bytes_of(task_rows_) + bytes_of(used_columns_) +
         bytes_of(column_place_) + agenda_.memory_bytes();
}

std::size_t SampledExecutor::workspace_bytes(Index size) const {
  // Covers every depth up to the size, in rounds or not. A carry is a part of its own, with
  // padding.
  constexpr Index kPadding = 128;
  const Index deepest = std::min(size, longest_round() + depth_of_carry());
  return demand(deepest, agenda_.has_adds()).bytes(target_.tiles) + kPadding;
}

}  // namespace tilemul::cpu
