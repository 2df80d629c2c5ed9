#pragma once

#include "support/checks.hpp"

namespace tilemul::test {

Problem random_problem(Random& random);
Trial random_trial(const Problem& problem, Random& random);

/// A valid schedule in a shuffled order, with every kind of sink, empty pieces and idle tiles.
Schedule random_schedule(const Problem& problem, Random& random);

}  // namespace tilemul::test
