#pragma once

#include <string_view>

#include "tilemul/target.hpp"

namespace tilemul {

std::string_view version();

/// Times the multiply-add instruction that kernels for `dtype` use, from registers, on all of the
/// target's threads for about `seconds`, and returns GFLOP/s: the limit for any product.
double measure_peak_gflops(DType dtype = DType::float32, const Target& target = Target::cpu(),
                           double seconds = 0.05);

}  // namespace tilemul
