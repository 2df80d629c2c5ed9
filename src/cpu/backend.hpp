#pragma once

#include "backend/executor.hpp"

namespace tilemul::cpu {

const Backend& backend();

}  // namespace tilemul::cpu
