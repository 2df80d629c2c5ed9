#pragma once

// The cost column of the kernel table. Costs are cycles of a core that starts two vector
// multiply-adds and two loads in each. They were fitted on an AMD Zen 5; other machines differ more
// in scale than in ranking.

#include "cpu/kernel.hpp"

namespace tilemul::cpu {

/// Two limits that overlap, but not perfectly.
double overlapped(double a, double b);

SpmmCost strips_cost(const SpmmCase& given);
SpmmCost unrolled_cost(const SpmmCase& given);
SpmmCost columns_cost(const SpmmCase& given);
SpmmCost supernodes_cost(const SpmmCase& given);
SpmmCost matrices_cost(const SpmmCase& given);

/// A dot product of four bytes in each lane takes so many `instructions`.
SpmmCost int8_strips_cost(const SpmmCase& given, int instructions);
SpmmCost int8_column_cost(const SpmmCase& given, int instructions);
/// For these, a block is a slab.
SpmmCost int8_slabs_cost(const SpmmCase& given, int instructions);
SpmmCost int8_matrices_cost(const SpmmCase& given);

/// For one column, without the wait for the values.
SpmmCost vector_elements_cost(const SpmmCase& given);
SpmmCost slices_cost(const SpmmCase& given);
SpmmCost quads_cost(const SpmmCase& given);
SpmmCost flat_cost(const SpmmCase& given);
SpmmCost dots_cost(const SpmmCase& given);
SpmmCost axpy_cost(const SpmmCase& given);

double sampled_strips_cost(const SddmmCase& given);
double sampled_dots_cost(const SddmmCase& given);
double sampled_matrices_cost(const SddmmCase& given);

}  // namespace tilemul::cpu
