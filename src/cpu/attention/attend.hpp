#pragma once

#include "backend/executor.hpp"
#include "cpu/model/machine.hpp"
#include "cpu/runtime/team.hpp"

namespace tilemul::cpu {

void run_softmax(const SoftmaxCall& call, const Target& target, const Context& context);
/// The softmax of a transposed matrix, which must have at least one block.
void run_column_softmax(const SoftmaxCall& call, const Primitives& primitives, const Team& team,
                        const Context& context);
void attend(const AttentionCall& call, const Results<std::byte>& results, const Target& target,
            const Context& context);
void attend_backward(const AttentionCall& call, const BackwardCall& backward, const Target& target,
                     const Context& context);
void run_selection(const SelectionCall& call, const Target& target, const Context& context);

}  // namespace tilemul::cpu
