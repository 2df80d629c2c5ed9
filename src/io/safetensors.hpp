#pragma once

#include <string_view>

#include "tilemul/quantized.hpp"

namespace tilemul {

/// These two parse the bytes of a whole file. Error messages start with `source`.
BlockMatrix parse_safetensors(std::string_view bytes, std::string_view source);
QuantizedMatrix parse_quantized(std::string_view bytes, std::string_view source);

}  // namespace tilemul
