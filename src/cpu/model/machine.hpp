#pragma once

// Which kernels this machine runs. A function that takes an instruction set throws if this build or
// this CPU lacks it.

#include <string>
#include <vector>

#include "cpu/gemm_kernel.hpp"
#include "cpu/kernel.hpp"
#include "cpu/primitives.hpp"

namespace tilemul::cpu {

/// The kernels that serve this type, in the order of the kernel table.
std::vector<const SpmmKernel*> spmm_kernels(Isa isa, DType dtype);
std::vector<const SddmmKernel*> sddmm_kernels(Isa isa, DType dtype);
std::vector<const GemmKernel*> gemm_kernels(Isa isa, DType dtype);

/// Asks the system for permission to use these instructions, which must happen before they run.
/// After a refusal, the lists above leave their kernels out. `require` throws on a refusal.
bool is_granted(const Arithmetic& arithmetic);
void require(const Arithmetic& arithmetic);

/// The row's name, the type that it reads, and its instruction set: "spmm_strips_float32_avx2".
std::string name_of(const SpmmKernel& kernel);
std::string name_of(const SddmmKernel& kernel);

const Primitives& primitives_for(Isa isa, DType dtype);
/// Null without bfloat16 dot products, or without the permission to use them.
const PairKernels* pair_kernels_for(Isa isa);

/// The function that packs rows of an operand into rows of units.
inline auto packer_of(const Arithmetic& arithmetic, const Primitives& primitives) {
  return arithmetic.pack != nullptr ? arithmetic.pack : primitives.copy;
}

/// The time to move cache lines beyond a core's own caches, relative to an AMD Zen.
double sharing_slowdown();

/// Refuses a target that this machine cannot run, such as an edited one.
void check_target(const Target& target);

/// The CPU that runs a target's plans. The tiles of a modelled chip take turns on its threads.
Target host_of(const Target& target);

}  // namespace tilemul::cpu
