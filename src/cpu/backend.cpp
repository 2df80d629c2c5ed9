#include "cpu/backend.hpp"

#include "cpu/attention/attend.hpp"
#include "cpu/grouped/grouped.hpp"
#include "cpu/sddmm/executor.hpp"
#include "cpu/spmm/executor.hpp"

namespace tilemul::cpu {
namespace {

std::unique_ptr<Executor> make_executor(const Problem& problem, const Target& target,
                                        const Planned& planned) {
  const CanonicalProblem form = canonical_form(problem);
  if (problem.op == Op::sampled) {
    return std::make_unique<SddmmExecutor>(
        problem, target, planned.schedule,
        *choose_sampled_tiling(form, target, problem.size).kernel);
  }
  return std::make_unique<SpmmExecutor>(
      problem, target, planned.schedule,
      choose_tiling(form, target, planned.schedule, planned.measured));
}

}  // namespace

const Backend& backend() {
  static constexpr Backend kBackend{make_executor, run_softmax, attend,          attend_backward,
                                    run_selection, run_grouped, run_grouped_grad};
  return kBackend;
}

}  // namespace tilemul::cpu
