#include "plan/methods/methods.hpp"

#include "matrix/support.hpp"

namespace tilemul {

Schedule make_schedule(const Problem& problem, const Target& target, const PlanOptions& options) {
  constexpr int kMostTasksPerTile = 1024;
  if (options.grain < 1 || options.grain > kMaxSide) {
    fail<ArgumentError>("grain is ", options.grain, "; it must be from 1 to ", kMaxSide);
  }
  if (options.tasks_per_tile < 1 || options.tasks_per_tile > kMostTasksPerTile) {
    fail<ArgumentError>("tasks_per_tile is ", options.tasks_per_tile, "; it must be from 1 to ",
                        kMostTasksPerTile);
  }
  constexpr std::array<std::string_view, 2> kNames{"auto", "rows"};
  constexpr std::array kMethods{schedule_rows, schedule_rows};
  return kMethods[parse_name<std::size_t>(options.method, kNames, "method")](problem, target,
                                                                             options);
}

}  // namespace tilemul
