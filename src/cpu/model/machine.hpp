#pragma once

// Which kernels this machine runs. All of it is an error if this build or this CPU lacks the
// instruction set.

#include <string>
#include <vector>

#include "cpu/gemm_kernel.hpp"
#include "cpu/kernel.hpp"
#include "cpu/primitives.hpp"

namespace tilemul::cpu {

/// The rows of the kernel table that serve this type, in its order.
std::vector<const SpmmKernel*> spmm_kernels(Isa isa, DType dtype);
std::vector<const SddmmKernel*> sddmm_kernels(Isa isa, DType dtype);
std::vector<const GemmKernel*> gemm_kernels(Isa isa, DType dtype);

/// Asks the system for what these instructions need, which must come before they are run. Once it
/// has refused, the lists above leave their kernels out. The second makes that an error.
bool is_granted(const Arithmetic& arithmetic);
void require(const Arithmetic& arithmetic);

/// The row's name, the type that it reads, and its instruction set: "spmm_strips_float32_avx2".
std::string name_of(const SpmmKernel& kernel);
std::string name_of(const SddmmKernel& kernel);

const Primitives& primitives_for(Isa isa, DType dtype);
/// Null without bfloat16 dot products, or without the permission to use them.
const PairKernels* pair_kernels_for(Isa isa);

/// What turns rows of an operand into rows of units.
inline auto packer_of(const Arithmetic& arithmetic, const Primitives& primitives) {
  return arithmetic.pack != nullptr ? arithmetic.pack : primitives.copy;
}

/// How much longer than on an AMD Zen it takes to move cache lines beyond a core's own caches.
double sharing_slowdown();

/// Refuses a target that this machine cannot run, such as an edited one.
void check_target(const Target& target);

/// The CPU that runs a target's plans. A model's tiles take turns on its threads.
Target host_of(const Target& target);

}  // namespace tilemul::cpu
