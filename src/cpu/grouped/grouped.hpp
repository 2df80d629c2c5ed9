#pragma once

#include "backend/grouped.hpp"

namespace tilemul::cpu {

void run_grouped(const GroupedCall& call, const Target& target, const Context& context);
void run_grouped_grad(const GroupedGradCall& call, const Target& target, const Context& context);

}  // namespace tilemul::cpu
