#pragma once

#include "cpu/kernels/table.hpp"

namespace tilemul::cpu {

/// The kernels for one instruction set and input type.
struct KernelChoice {
  const Kernels* kernels;
  const SumKernels* sums;
  /// Null unless the input is bfloat16 and the instruction set has its dot products.
  const PairKernels* pairs;
  /// Whether those are AMX's.
  bool has_matrix_registers;
};

/// An error if this build or this CPU lacks the instruction set.
KernelChoice kernels_for(Isa isa, DType dtype);

/// Refuses a target that this machine cannot run, such as an edited one.
void check_target(const Target& target);

/// The CPU that runs a target's plans. A model's tiles take turns on its threads.
Target host_of(const Target& target);

}  // namespace tilemul::cpu
