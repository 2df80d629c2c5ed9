#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tilemul/target.hpp"

namespace tilemul {

/// The library's version.
std::string_view version();

/// What this build and this machine can do with CUDA.
struct CudaInfo {
  /// The version of CUDA and the architectures that were compiled in. Empty in a build without
  /// CUDA.
  std::string build{};
  /// The GPUs that this build can run on.
  std::vector<Gpu> devices{};
  /// If `devices` is empty, the reason.
  std::string missing{};
};

/// Looks for usable GPUs. It is no error if there are none.
CudaInfo cuda_info();

/// Measures the CPU's peak rate in GFLOP/s, which no product can exceed. It runs the multiply-add
/// instruction that the kernels for `dtype` use, on registers alone, on all of the target's threads
/// for about `seconds`.
double measure_peak_gflops(DType dtype = DType::float32, const Target& target = Target::cpu(),
                           double seconds = 0.05);

}  // namespace tilemul
