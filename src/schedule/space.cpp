#include "schedule/space.hpp"

#include <algorithm>

#include "matrix/support.hpp"
#include "support/progress.hpp"

namespace tilemul {
namespace {

std::array<Part, 3> operands_of(Op op) {
  if (op == Op::sampled) return {kRow, kCol, kBlock};
  return op == Op::sparse_dense ? std::array{kBlock, kCol, kRow} : std::array{kCol, kBlock, kRow};
}

std::array<Index, 3> counts_of(const CanonicalProblem& form) {
  return {form.num_blocks, form.groups * form.grid.rows, form.groups * form.grid.cols};
}

}  // namespace

Operand parse_operand(std::string_view text) {
  return parse_name<Operand>(text, std::array<std::string_view, 3>{"lhs", "rhs", "out"}, "operand");
}

Space::Space(const Problem& problem_to_map)
    : problem(problem_to_map),
      form(canonical_form(problem)),
      keep(problem.keep),
      sampled(problem.op == Op::sampled),
      operands(operands_of(problem.op)),
      counts(counts_of(form)) {
  const std::array elements{form.block.area(), form.block.rows, form.block.cols};
  // Every count of work or bytes is at most a small multiple of this.
  const double extent = (real(counts[kBlock]) + real(counts[kRow]) + real(counts[kCol])) *
                        real(elements[kBlock]) * real(problem.size);
  if (extent > 0x1p57) {
    fail<ShapeError>("at size ", problem.size, ", the product's work is too much to count");
  }
  for (const Part part : operands) {
    unit_bytes[part] =
        elements[part] * size_of(part == operands[2] ? *problem.out_dtype : problem.dtype);
  }
  unit_partial_bytes = elements[operands[2]] * size_of(*problem.partial_dtype);

  BlockCoordinates blocks = coordinates_of(problem);
  rows = std::move(blocks.output);
  cols = std::move(blocks.input);
  for (std::size_t block = 0; form.groups > 1 && block < cols.size(); ++block) {
    cols[block] += static_cast<std::int32_t>(rows[block] / form.grid.rows * form.grid.cols);
  }
}

Index Space::total_bytes() const {
  Index total = 0;
  for (const Part part : operands) total += counts[part] * bytes(part, problem.size);
  return total;
}

void Space::check_homes(Index pieces) const {
  constexpr Index kSpare = Index{1} << 22;
  constexpr Index kPerBlock = 16;
  const Index dense_blocks = counts[kRow] + counts[kCol];
  if (dense_blocks - kPerBlock * counts[kBlock] <= kSpare / pieces) return;
  fail<ShapeError>("the pattern has ", dense_blocks, " block rows and columns for ", counts[kBlock],
                   " stored blocks; the limit for placing its operands on tiles is ",
                   kSpare / pieces, pieces > 1 ? concat(" in ", pieces, " pieces") : "", ", and ",
                   kPerBlock, " more for each stored block");
}

std::array<Index, 4> operand_starts(const Problem& problem, Index pieces) {
  const std::array<Index, 3> counts = counts_of(canonical_form(problem));
  std::array<Index, 4> starts{};
  for (int operand = 0; operand < 3; ++operand) {
    const Part part = operands_of(problem.op)[operand];
    starts[operand + 1] = starts[operand] + counts[part] * (part == kBlock ? 1 : pieces);
  }
  return starts;
}

DataMap::DataMap(const Space& space, const Schedule& schedule)
    : space_(space),
      schedule_(schedule),
      starts_(operand_starts(space.problem, schedule.num_pieces())),
      is_listed_(std::max(space.counts[kRow], space.counts[kCol])) {
  for (int operand = 0; operand < 3; ++operand) first_[space.operands[operand]] = starts_[operand];
}

Index DataMap::width_of(Index datum) const {
  const Part part = space_.operands[operand_of(datum)];
  if (part == kBlock) return 0;
  const Index piece = (datum - first_[part]) / space_.counts[part];
  return width({piece, piece + 1});
}

Index DataMap::bytes(Index datum) const {
  return space_.bytes(space_.operands[operand_of(datum)], width_of(datum));
}

Index DataMap::partial_bytes(Index datum) const { return space_.partial_bytes(width_of(datum)); }

const std::vector<Index>& DataMap::reads(const Task& task) {
  listed_.clear();
  list(space_.operands[0], task, false);
  list(space_.operands[1], task, false);
  return listed_;
}

const std::vector<Index>& DataMap::writes(const Task& task) {
  listed_.clear();
  list(space_.operands[2], task, true);
  if (!std::ranges::is_sorted(listed_)) std::ranges::sort(listed_);
  return listed_;
}

void DataMap::list(Part part, const Task& task, bool is_output) {
  const auto blocks = std::span(schedule_.order).subspan(task.blocks.begin, task.blocks.size());
  note_progress(task.blocks.size() * task.pieces.size());
  if (part == kBlock) {
    for (const Index block : blocks) listed_.push_back(first_[kBlock] + block);
    return;
  }
  touched_.clear();
  for (const Index block : blocks) {
    const std::int32_t number = part == kRow ? space_.rows[block] : space_.cols[block];
    if (is_listed_[number] || !(is_output || space_.is_computed(block))) continue;
    is_listed_[number] = true;
    touched_.push_back(number);
  }
  for (const std::int32_t number : touched_) is_listed_[number] = false;
  for (Index piece = task.pieces.begin; piece < task.pieces.end; ++piece) {
    for (const std::int32_t number : touched_) listed_.push_back(datum(part, number, piece));
  }
}

}  // namespace tilemul
