#pragma once

// The cost column of the kernel table. Costs are in cycles of a core that starts two vector
// multiply-adds and two loads per cycle. They were fitted on an AMD Zen 5. Other machines differ
// more in the scale of the costs than in how they rank the kernels.

#include "cpu/kernel.hpp"

namespace tilemul::cpu {

/// The time for two activities that overlap imperfectly: somewhat more than the longer of them.
double overlapped(double a, double b);

SpmmCost strips_cost(const SpmmCase& given);
SpmmCost unrolled_cost(const SpmmCase& given);
SpmmCost columns_cost(const SpmmCase& given);
SpmmCost supernodes_cost(const SpmmCase& given);
SpmmCost matrices_cost(const SpmmCase& given);

/// `instructions` is how many it takes to add a dot product of four bytes to each lane.
SpmmCost int8_strips_cost(const SpmmCase& given, int instructions);
SpmmCost int8_column_cost(const SpmmCase& given, int instructions);
/// For these two, `per_block` is the cost of a slab.
SpmmCost int8_slabs_cost(const SpmmCase& given, int instructions);
SpmmCost int8_matrices_cost(const SpmmCase& given);

/// The kernels for one column. These costs leave out the wait for the values.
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
