#include "support/generators.hpp"

#include <map>
#include <numeric>
#include <set>

#include "schedule/canonical.hpp"

namespace tilemul::test {
namespace {

std::vector<Index> random_cuts(Index end, Index most_parts, Random& random) {
  std::vector<Index> cuts{0, end};
  for (Index i = uniform(random, 1, most_parts); i > 1; --i)
    cuts.push_back(uniform(random, 0, end));
  std::sort(cuts.begin(), cuts.end());
  return cuts;
}

class RandomScheduler {
 public:
  RandomScheduler(const Problem& problem, Random& random)
      : random_(random),
        sampled_(problem.op == Op::sampled),
        form_(canonical_form(problem)),
        of_block_(coordinates_of(problem)) {
    schedule_ = {.tiles = static_cast<int>(uniform(random, 1, 7)),
                 .passes = static_cast<int>(uniform(random, 1, 3)),
                 .grain = pick(random, std::array<Index, 4>{1, 3, 16, 32}),
                 .order = std::vector<Index>(form_.num_blocks),
                 .boundaries = random_cuts(problem.size, 4, random)};
    std::iota(schedule_.order.begin(), schedule_.order.end(), 0);
    if (chance(random, 0.7)) std::shuffle(schedule_.order.begin(), schedule_.order.end(), random);
  }

  Schedule make() {
    add_tasks();
    for (const Task& task : schedule_.tasks) {
      for_each_cell(task, [&](Index output, Index piece) {
        ++cells_[{output, piece}][task.pass].tasks;
      });
    }
    for (Task& task : schedule_.tasks) choose_sink(task);
    const Index outputs = sampled_ ? form_.num_blocks : form_.groups * form_.grid.rows;
    for (Index output = 0; output < outputs; ++output) {
      for (Index piece = 0; piece < (sampled_ ? 1 : schedule_.num_pieces()); ++piece)
        add_reductions(output, piece);
    }
    return schedule_;
  }

 private:
  struct Visit {
    int tasks = 0;
    std::vector<Index> partials;
  };

  int tile() { return static_cast<int>(uniform(random_, 0, schedule_.tiles - 1)); }

  void add_tasks() {
    // The pieces are cut into bands, and each band cuts the blocks into runs in its own way.
    const std::vector<Index> bands = random_cuts(schedule_.num_pieces(), 3, random_);
    for (std::size_t band = 0; band + 1 < bands.size(); ++band) {
      if (bands[band] == bands[band + 1]) continue;
      const std::vector<Index> runs = random_cuts(form_.num_blocks, 5, random_);
      for (std::size_t run = 0; run + 1 < runs.size(); ++run) {
        const int pass = static_cast<int>(std::ssize(schedule_.tasks) % schedule_.passes);
        schedule_.tasks.push_back(
            {{runs[run], runs[run + 1]}, {bands[band], bands[band + 1]}, tile(), pass});
      }
    }
    schedule_.passes = std::min(schedule_.passes, static_cast<int>(schedule_.tasks.size()));
  }

  [[nodiscard]] std::set<Index> outputs_of(const Task& task) const {
    std::set<Index> outputs;
    for (Index at = task.blocks.begin; at < task.blocks.end; ++at) {
      outputs.insert(sampled_ ? schedule_.order[at] : of_block_.output[schedule_.order[at]]);
    }
    return outputs;
  }

  template <class Body>
  void for_each_cell(const Task& task, const Body& body) const {
    const Range pieces = sampled_ ? Range{0, 1} : task.pieces;
    for (const Index output : outputs_of(task)) {
      for (Index piece = pieces.begin; piece < pieces.end; ++piece) body(output, piece);
    }
  }

  void choose_sink(Task& task) {
    bool alone = true;
    std::set<Sink> sinks;
    for_each_cell(task, [&](Index output, Index piece) {
      const auto& visits = cells_[{output, piece}];
      alone = alone && visits.at(task.pass).tasks == 1;
      sinks.insert(visits.begin()->first == task.pass ? Sink::write : Sink::add);
    });
    task.sink = alone && sinks.size() == 1 && chance(random_, 0.8) ? *sinks.begin() : Sink::partial;
    if (task.sink != Sink::partial) return;
    std::map<Index, Index> numbers;
    for (const Index output : outputs_of(task)) numbers[output] = num_partials_++;
    for_each_cell(task, [&](Index output, Index piece) {
      cells_[{output, piece}][task.pass].partials.push_back(numbers[output]);
    });
  }

  void add_reductions(Index output, Index piece) {
    const Reduction base{
        .outputs = {output, output + 1}, .pieces = {piece, piece + 1}, .tile = tile()};
    const auto& visits = cells_[{output, piece}];
    if (visits.empty()) schedule_.reductions.push_back(base);
    for (const auto& [pass, visit] : visits) {
      if (visit.partials.empty()) continue;
      Reduction reduction = base;
      reduction.sources.begin = std::ssize(schedule_.sources);
      schedule_.sources.insert(schedule_.sources.end(), visit.partials.begin(),
                               visit.partials.end());
      reduction.sources.end = std::ssize(schedule_.sources);
      reduction.pass = pass;
      reduction.sink = pass == visits.begin()->first ? Sink::write : Sink::add;
      schedule_.reductions.push_back(reduction);
    }
  }

  Random& random_;
  bool sampled_;
  CanonicalProblem form_;
  BlockCoordinates of_block_;
  Schedule schedule_;
  std::map<std::pair<Index, Index>, std::map<int, Visit>> cells_;
  Index num_partials_ = 0;
};

}  // namespace

Problem random_problem(Random& random) {
  constexpr std::array<Index, 12> kSides{1, 1, 1, 2, 3, 4, 5, 6, 8, 16, 17, 32};
  constexpr std::array<Index, 8> kSizes{1, 1, 2, 7, 16, 33, 64, 150};
  const Index side = pick(random, kSides);
  const Shape block{side, chance(random, 0.6) ? side : pick(random, kSides)};
  const auto length = [&](Index step) {
    const Index whole = uniform(random, 0, std::max<Index>(4, 70 / step)) * step;
    return chance(random, 0.5) ? whole : whole + uniform(random, 0, step - 1);
  };
  const Shape shape{length(block.rows), length(block.cols)};
  const double density = pick(random, std::array{0.0, 0.03, 0.2, 0.2, 0.6, 1.0});
  const auto groups = chance(random, 0.3) ? std::optional(uniform(random, 1, 3)) : std::nullopt;
  Problem problem{.op = pick(random, std::array{Op::sparse_dense, Op::dense_sparse, Op::sampled}),
                  .pattern = Pattern::random(shape, block, density, random(), groups),
                  .size = pick(random, kSizes),
                  .dtype = pick(random, kAllDTypes)};
  if (chance(random, 0.3)) problem.out_dtype = pick(random, kAllDTypes);
  if (chance(random, 0.2)) problem.partial_dtype = problem.dtype;
  if (problem.op == Op::sampled) {
    problem.keep = pick(random, std::array{Keep::all, Keep::lower, Keep::upper});
  } else {
    problem.transpose = chance(random, 0.5);
  }
  if (chance(random, 0.25)) problem.pattern = with_random_masks(problem.pattern, random);
  return problem;
}

Trial random_trial(const Problem& problem, Random& random) {
  const auto strides = [&] {
    return chance(random, 0.5) ? Strides::row_major : pick(random, kAllStrides);
  };
  Trial trial{.size = chance(random, 0.6) ? problem.size : uniform(random, 0, 70),
              .first = strides(),
              .second = strides(),
              .out = strides()};
  for (Strides* dense : {&trial.second, problem.op == Op::sampled ? &trial.first : &trial.second}) {
    if (chance(random, 0.1))
      *dense = pick(random, std::array{Strides::one_row, Strides::one_column});
  }
  if (chance(random, 0.3)) {
    const std::array<Dims, 5> batches{Dims{}, Dims{1}, Dims{3}, Dims{2, 1}, Dims{2, 3}};
    trial.first_batch = chance(random, 0.5) ? Dims{} : pick(random, batches);
    trial.second_batch = pick(random, batches);
  }
  if (chance(random, 0.3)) trial.epilogue.alpha = -0.75;
  if (chance(random, 0.3)) trial.epilogue.beta = pick(random, std::array{1.0, 0.3});
  if (problem.op == Op::sampled) {
    trial.epilogue.sum_batch = chance(random, 0.5);
  } else if (chance(random, 0.4)) {
    trial.bias = static_cast<Trial::Bias>(uniform(random, 0, 2));
    trial.epilogue.activation = static_cast<Activation>(uniform(random, 0, 4));
  }
  if (!problem.pattern.masks().empty() && chance(random, 0.5)) trial.filler = -0.0;
  return trial;
}

Schedule random_schedule(const Problem& problem, Random& random) {
  return RandomScheduler(problem, random).make();
}

}  // namespace tilemul::test
