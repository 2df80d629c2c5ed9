#include "cpu/sddmm/executor.hpp"

namespace tilemul::cpu {
namespace {

// What one kernel call takes: a multiple of every register tile's width.
constexpr Index kBunchStrips = 48;
// A round's share of B should stay in the L3 cache, and a strip of it in L1 or L2.
constexpr Index kRoundBytes = Index{8} << 20;
constexpr Index kShortestRound = 256;
constexpr Index kLongestRound = 1024;

}  // namespace

SddmmExecutor::SddmmExecutor(const Problem& problem, const Target& target, const Schedule& schedule,
                             const SddmmKernel& kernel)
    : problem_(problem),
      target_(target),
      schedule_(schedule),
      form_(canonical_form(problem)),
      kernel_(kernel),
      sum_(sum_type(problem.dtype)),
      lanes_(target.vector_bytes / size_of(sum_)),
      primitives_(primitives_for(target.isa, problem.dtype)),
      writer_(primitives_, sum_),
      strips_(kernel_.dots ? form_.block.cols : ceil_div(form_.block.cols, lanes_)),
      sums_width_(kernel_.dots ? form_.block.cols : strips_ * lanes_),
      bunch_(std::max<Index>(1, kBunchStrips / strips_)) {
  require(kernel_.arithmetic);
  const BlockCoordinates coordinates = coordinates_of(problem);
  const DistinctRuns distinct(schedule);
  std::vector<Range> run_rows;
  for (const Range run : distinct.runs) {
    const Index first = std::ssize(rows_);
    add_run(run, coordinates);
    run_rows.push_back({first, std::ssize(rows_)});
  }
  std::vector<Index> outputs;
  for (const Index run : distinct.of_task) {
    task_rows_.push_back(run_rows[run]);
    outputs.push_back(distinct.runs[run].size());
  }
  phases_ = TaskPhases(schedule, outputs, std::vector<bool>(schedule.reductions.size()));

  const auto column_of = [&](Index block) {
    return coordinates.output[block] / form_.grid.rows * form_.grid.cols + coordinates.input[block];
  };
  std::vector<std::int32_t> place(form_.groups * form_.grid.cols, -1);
  for (Index block = 0; block < form_.num_blocks; ++block) place[column_of(block)] = 0;
  for (std::int32_t column = 0; column < std::ssize(place); ++column) {
    if (place[column] < 0) continue;
    place[column] = static_cast<std::int32_t>(used_columns_.size());
    used_columns_.push_back(column);
  }
  column_place_.resize(form_.num_blocks);
  for (Index block = 0; block < form_.num_blocks; ++block)
    column_place_[block] = place[column_of(block)];
}

void SddmmExecutor::add_run(Range run, const BlockCoordinates& coordinates) {
  const Index first = std::ssize(blocks_);
  blocks_.insert(blocks_.end(), schedule_.order.begin() + run.begin,
                 schedule_.order.begin() + run.end);
  if (!std::is_sorted(blocks_.begin() + first, blocks_.end()))
    std::sort(blocks_.begin() + first, blocks_.end());
  for (Index at = first; at < std::ssize(blocks_); ++at) {
    const Index block = blocks_[at];
    const Index block_row = coordinates.output[block];
    if (at == first || rows_.back().block_row != block_row)
      rows_.push_back({block_row, {at, at}, {at, at}});
    Row& row = rows_.back();
    row.blocks.end = at + 1;
    if (reaches_triangle(problem_.keep, form_.block, block_row % form_.grid.rows,
                         coordinates.input[block])) {
      row.computed = {row.computed.size() == 0 ? at : row.computed.begin, at + 1};
    }
  }
}

Index SddmmExecutor::packed_columns() const {
  return std::max<Index>(1, std::ssize(used_columns_) * form_.block.cols);
}

Index SddmmExecutor::longest_round() const {
  return std::clamp(kRoundBytes / size_of(sum_) / packed_columns(), kShortestRound, kLongestRound) /
         16 * 16;
}

Index SddmmExecutor::depth_of_carry() const {
  return ceil_div(form_.num_blocks * form_.block.area(), packed_columns());
}

Index SddmmExecutor::round_depth(Index depth) const {
  const Index rounds = std::max<Index>(1, ceil_div(depth, longest_round()));
  const Index round = round_up(ceil_div(depth, rounds), 16);
  // Carrying sums between rounds must not take more memory than packing all of B would.
  return round + depth_of_carry() <= depth ? round : depth;
}

WorkspaceLayout SddmmExecutor::parts(Index round, bool carries) const {
  const Index unit = size_of(sum_);
  const Index area = form_.block.area();
  WorkspaceLayout parts;
  parts.per_worker[kOperand] = form_.block.rows * round * unit;
  parts.per_worker[kSums] = bunch_ * form_.block.rows * sums_width_ * unit;
  parts.per_matrix[kStaged] = Dims{packed_columns(), round, unit}.product();
  parts.per_matrix[kPartials] = phases_.num_slots() * area * size_of(*problem_.partial_dtype);
  parts.per_matrix[kCarry] = carries ? form_.num_blocks * area * unit : 0;
  return parts;
}

std::size_t SddmmExecutor::memory_bytes() const {
  return bytes_of(blocks_) + bytes_of(rows_) + bytes_of(task_rows_) + bytes_of(used_columns_) +
         bytes_of(column_place_) + phases_.memory_bytes();
}

std::size_t SddmmExecutor::workspace_bytes(Index size) const {
  // Covers every depth up to the size, in rounds or not. A carry is a part of its own, with
  // padding.
  constexpr Index kPadding = 128;
  const Index deepest = std::min(size, longest_round() + depth_of_carry());
  return parts(deepest, phases_.has_adds()).bytes(target_.tiles) + kPadding;
}

}  // namespace tilemul::cpu
