#pragma once

#include "backend/executor.hpp"

namespace tilemul::cpu {

void run_softmax(const SoftmaxCall& call, const Target& target, const Context& context);
void attend(const AttentionCall& call, const Results<std::byte>& results, const Target& target,
            const Context& context);
void attend_backward(const AttentionCall& call, const BackwardCall& backward, const Target& target,
                     const Context& context);

}  // namespace tilemul::cpu
