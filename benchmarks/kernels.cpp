// Times each row of the CPU's kernel table, on the cases that it accepts, in turns with the row
// that the planner picks. An argument keeps only the kernels whose names contain it.

#include <algorithm>
#include <cstdio>
#include <map>

#include "cpu/sddmm/executor.hpp"
#include "cpu/spmm/executor.hpp"
#include "tilemul/tilemul.hpp"
#include "tune/timing.hpp"

namespace tilemul {
namespace {

constexpr Shape kShape{2304, 2304};
constexpr int kTurns = 7;

using Executors = std::map<std::string, std::unique_ptr<Executor>>;

// Makes an executor for each kernel, with the tiling that the cost model prefers for it.
Executors executors_for(const Plan& plan) {
  const Problem& problem = plan.problem();
  const CanonicalProblem form = canonical_form(problem);
  Executors all;
  if (problem.op == Op::sampled) {
    for (const auto& each : cpu::candidate_sampled_tilings(form, plan.target(), problem.size)) {
      all[name_of(*each.kernel)] = std::make_unique<cpu::SddmmExecutor>(
          problem, plan.target(), plan.schedule(), *each.kernel);
    }
    return all;
  }
  std::vector<cpu::Tiling> tilings = cpu::candidate_tilings(form, plan.target(), plan.schedule());
  std::ranges::stable_sort(tilings, {}, &cpu::Tiling::cycles);
  for (const cpu::Tiling& tiling : tilings) {
    const bool suits = tiling.fills_slabs() || tiling.by_column() == (problem.size == 1);
    if (!suits && tiling.kernel != tilings[0].kernel) continue;
    std::unique_ptr<Executor>& executor = all[name_of(*tiling.kernel)];
    if (!executor)
      executor =
          std::make_unique<cpu::SpmmExecutor>(problem, plan.target(), plan.schedule(), tiling);
  }
  return all;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void compare(const Problem& given, std::string_view wanted) {
  const Plan plan(given);
  const Problem& problem = plan.problem();
  const ScratchOperands operands(problem);
  std::map<std::string, TimedProduct> products;
  for (auto& [name, executor] : executors_for(plan))
    products.try_emplace(name, problem, operands, std::move(executor));
  const std::string picked = plan.report().kernel;
  const Pattern& pattern = problem.pattern;
  const double flops = 2 * real(pattern.num_blocks() * pattern.block().area() * problem.size);
  for (const auto& [name, product] : products) {
    if (name.find(wanted) == std::string::npos) continue;
    std::vector<double> rates;
    std::vector<double> speeds;
    for (int turn = 0; turn < kTurns; ++turn) {
      const double seconds = product.seconds();
      rates.push_back(flops / seconds * 1e-9);
      speeds.push_back(name == picked ? 1 : products.at(picked).seconds() / seconds);
    }
    std::printf(
        "| %s | %.0f%% | %ld | %s | %.1f | %s |\n",
        concat(problem.dtype, " ", pattern.block(), problem.transpose ? " transposed" : "").c_str(),
        100 * pattern.density(), static_cast<long>(problem.size), name.c_str(), median(rates),
        name == picked ? "picked" : std::to_string(median(speeds)).substr(0, 4).c_str());
  }
}

void compare_all(std::string_view wanted) {
  std::puts(
      "| blocks | density | size | kernel | GFLOP/s | speed over the pick "
      "|\n|---|--:|--:|---|--:|--:|");
  for (const DType dtype :
       {DType::float32, DType::float64, DType::bfloat16, DType::float16, DType::int8}) {
    for (const Shape block :
         {Shape{1, 1}, {2, 2}, {3, 3}, {4, 1}, {4, 4}, {8, 8}, {16, 16}, {32, 32}}) {
      const Pattern pattern = Pattern::random(kShape, block, 0.1);
      compare({Op::sparse_dense, pattern, 1, dtype}, wanted);
      compare({Op::sparse_dense, pattern, 1, dtype, true}, wanted);
      compare({Op::sparse_dense, pattern, 192, dtype}, wanted);
      if (dtype != DType::int8) compare({Op::sampled, pattern, 64, dtype}, wanted);
    }
    // Supernodes need neighbouring rows that share columns, and so a dense pattern.
    compare({Op::sparse_dense, Pattern::random({768, 768}, {1, 1}, 0.9), 192, dtype}, wanted);
  }
}

}  // namespace
}  // namespace tilemul

int main(int count, char** arguments) try {
  tilemul::compare_all(count > 1 ? arguments[1] : "");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
