#include "cpu/sddmm/executor.hpp"

namespace tilemul::cpu {
namespace {

// The strips that one kernel call takes: a multiple of every register tile's width.
constexpr Index kBunchStrips = 48;
// A round's share of the operands should stay in the L3 cache, and a strip of them in L1 or L2.
constexpr Index kRoundBytes = Index{16} << 20;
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
  std::vector<Index> run_firsts;
  for (const Range run : distinct.runs) {
    const Index first = std::ssize(rows_);
    run_firsts.push_back(std::ssize(blocks_));
    add_run(run, coordinates);
    run_rows.push_back({first, std::ssize(rows_)});
  }
  std::vector<Index> outputs;
  for (const Index run : distinct.of_task) {
    task_rows_.push_back(run_rows[run]);
    task_first_blocks_.push_back(run_firsts[run]);
    outputs.push_back(distinct.runs[run].size());
  }
  phases_ = TaskPhases(schedule, outputs, std::vector<bool>(schedule.reductions.size()));

  lhs_lines_.places.assign(form_.groups * form_.grid.rows, -1);
  rhs_lines_.places.assign(form_.groups * form_.grid.cols, -1);
  for (const Row& row : rows_) {
    lhs_lines_.places[row.block_row] = 0;
    std::int32_t* of_group = &rhs_lines_.places[row.block_row / form_.grid.rows * form_.grid.cols];
    for (Index at = row.blocks.begin; at < row.blocks.end; ++at)
      of_group[coordinates.input[blocks_[at]]] = 0;
  }
  lhs_lines_.number_used();
  rhs_lines_.number_used();
}

void SddmmExecutor::Lines::number_used() {
  for (std::int32_t line = 0; line < std::ssize(places); ++line) {
    if (places[line] < 0) continue;
    places[line] = static_cast<std::int32_t>(used.size());
    used.push_back(line);
  }
}

Index SddmmExecutor::panel_cols() const {
  // The kernels for wide blocks load as much of A as of B and prefetch both, so one panel is
  // enough.
  if (!kernel_.dots) return form_.grid.cols;
  // Each panel reads A again, so a block row should have a few tiles' worth of blocks in it.
  constexpr double kFewestColumns = 16;
  constexpr double kFewestBlocks = 2;
  const Index depth = std::clamp<Index>(problem_.size / kernel_.arithmetic.steps, 1, kLongestRound);
  const Index fitting = target_.l2_bytes / 2 / (form_.block.cols * depth * size_of(sum_));
  const double wanted = std::max(kFewestBlocks, kFewestColumns / real(form_.block.cols)) /
                        std::max(problem_.pattern.density(), 1e-9);
  const Index panels = ceil_div(form_.grid.cols, std::max(fitting, static_cast<Index>(wanted)));
  return ceil_div(form_.grid.cols, std::max<Index>(panels, 1));
}

void SddmmExecutor::add_run(Range run, const BlockCoordinates& coordinates) {
  const Index first = std::ssize(blocks_);
  blocks_.insert(blocks_.end(), schedule_.order.begin() + run.begin,
                 schedule_.order.begin() + run.end);
  if (!std::is_sorted(blocks_.begin() + first, blocks_.end()))
    std::sort(blocks_.begin() + first, blocks_.end());
  const Index first_row = std::ssize(rows_);
  const Index width = panel_cols();
  Index panel_end = 0;
  for (Index at = first; at < std::ssize(blocks_); ++at) {
    const Index block = blocks_[at];
    const std::int32_t block_row = coordinates.output[block];
    if (at == first || rows_.back().block_row != block_row ||
        coordinates.input[block] >= panel_end) {
      const auto panel = static_cast<std::int32_t>(coordinates.input[block] / width);
      rows_.push_back({block_row, panel, {at, at}, {at, at}});
      panel_end = (panel + 1) * width;
    }
    Row& row = rows_.back();
    row.blocks.end = at + 1;
    if (problem_.keep == Keep::all ||
        reaches_triangle(problem_.keep, form_.block, block_row % form_.grid.rows,
                         coordinates.input[block])) {
      row.computed = {row.computed.size() == 0 ? at : row.computed.begin, at + 1};
    }
  }
  if (width >= form_.grid.cols) return;
  std::ranges::stable_sort(std::span(rows_).subspan(first_row), {}, [&](const Row& row) {
    return std::pair(row.block_row / form_.grid.rows, row.panel);
  });
}

Index SddmmExecutor::packed_lines() const {
  return std::max<Index>(1, std::ssize(lhs_lines_.used) * form_.block.rows +
                                std::ssize(rhs_lines_.used) * form_.block.cols);
}

Index SddmmExecutor::longest_round() const {
  return std::clamp(kRoundBytes / size_of(sum_) / packed_lines(), kShortestRound, kLongestRound) /
         16 * 16;
}

Index SddmmExecutor::depth_of_carry() const {
  return ceil_div(form_.num_blocks * form_.block.area(), packed_lines());
}

Index SddmmExecutor::round_depth(Index depth) const {
  const Index rounds = std::max<Index>(1, ceil_div(depth, longest_round()));
  const Index round = round_up(ceil_div(depth, rounds), 16);
  // Carrying sums between rounds must not take more memory than packing the whole depth would.
  return round + depth_of_carry() <= depth ? round : depth;
}

WorkspaceLayout SddmmExecutor::parts(Index packed_elements, bool carries) const {
  const Index unit = size_of(sum_);
  const Index area = form_.block.area();
  WorkspaceLayout parts;
  parts.per_worker[kSums] = bunch_ * form_.block.rows * sums_width_ * unit;
  parts.per_matrix[kStaged] = Dims{packed_elements, unit}.product();
  parts.per_matrix[kPartials] = phases_.num_slots() * area * size_of(*problem_.partial_dtype);
  parts.per_matrix[kCarry] = carries ? form_.num_blocks * area * unit : 0;
  return parts;
}

std::size_t SddmmExecutor::memory_bytes() const {
  return bytes_of(blocks_) + bytes_of(rows_) + bytes_of(task_rows_) + bytes_of(task_first_blocks_) +
         bytes_of(lhs_lines_.used) + bytes_of(lhs_lines_.places) + bytes_of(rhs_lines_.used) +
         bytes_of(rhs_lines_.places) + phases_.memory_bytes();
}

std::size_t SddmmExecutor::workspace_bytes(Index size) const {
  // This covers every depth up to `size`, in rounds or not. kPadding allows for aligning the
  // carried sums, which are a separate part of the workspace.
  constexpr Index kPadding = 128;
  const Index deepest = std::min(size, longest_round() + depth_of_carry());
  const Index pitch = deepest < kCrowdedDepth ? deepest : deepest + kSpareDepth;
  return parts(Dims{packed_lines(), pitch}.product(), phases_.has_adds()).bytes(target_.tiles) +
         kPadding;
}

}  // namespace tilemul::cpu
