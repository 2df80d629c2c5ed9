#pragma once

#include "backend/softmax.hpp"
#include "cpu/model/machine.hpp"
#include "cpu/runtime/team.hpp"

namespace tilemul::cpu {

/// The softmax of a transposed matrix that has blocks, or its gradient, with sums in T.
template <class T>
void run_column_softmax(const SoftmaxCall& call, const Primitives& primitives, const Team& team,
                        const Context& context);

}  // namespace tilemul::cpu
