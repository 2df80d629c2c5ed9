#pragma once

// The plain definition of the three products, in double precision, on one thread. It shares no code
// with the kernels, the layout or the planner.

#include <vector>

#include "tilemul/tilemul.hpp"

namespace tilemul::test {

/// Each element of a result in row-major order, and how far a correct one may be from it.
struct Expected {
  std::vector<double> values;
  std::vector<double> tolerances;
};

/// Half the spacing of numbers near 1.
double roundoff(DType dtype);
/// The smallest spacing between numbers of the type.
double smallest(DType dtype);
/// Widens the tolerances for a rounding to `dtype`, except where they are zero.
void add_rounding(Expected& expected, DType dtype);

/// For each element of one matrix's values: is it neither absent nor padding?
std::vector<bool> present_values(const Pattern& pattern);
/// The same blocks, with masks that make an element absent where `present` is false.
Pattern masked_to(const Pattern& pattern, const std::vector<bool>& present);

/// `out` gives the shape and the old values. `sparse` is read as stored, even if it is transposed.
Expected reference_product(const Problem& problem, const BlockMatrix& sparse,
                           const ConstView& dense, const ConstView& out,
                           const Epilogue& epilogue = {});
Expected reference_sampled(const Problem& problem, const ConstView& lhs, const ConstView& rhs,
                           const ConstView& out, const Epilogue& epilogue = {});

}  // namespace tilemul::test
