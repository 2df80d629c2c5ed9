#include "cpu/team.hpp"

#include <algorithm>

#include "support/threads.hpp"

namespace tilemul::cpu {

Team::Team(int wanted, const Context& context)
    : size_(context.parallel_for || wanted == 1 ? wanted : std::min(wanted, available_threads())),
      parallel_for_(context.parallel_for) {}

void Team::run_in_parallel(const std::function<void(int)>& body) const {
  if (parallel_for_) {
    parallel_for_(size_, body);
  } else {
    run_on_threads(size_, body);
  }
}

}  // namespace tilemul::cpu
