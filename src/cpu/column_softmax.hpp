#pragma once

#include "call/softmax.hpp"
#include "cpu/machine.hpp"
#include "cpu/team.hpp"

namespace tilemul::cpu {

/// The softmax of a transposed matrix that has blocks, or its gradient, with sums in T.
template <class T>
void run_column_softmax(const SoftmaxCall& call, const KernelChoice& choice, const Team& team,
                        const Context& context);

}  // namespace tilemul::cpu
