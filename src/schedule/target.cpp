#include "tilemul/target.hpp"

#include "matrix/support.hpp"

namespace tilemul {
namespace {

constexpr std::array<std::string_view, 6> kIsaNames{"portable",   "avx2", "avx512",
                                                    "avx512bf16", "amx",  "neon"};

}  // namespace

std::string_view name(Isa isa) { return kIsaNames.at(static_cast<std::size_t>(isa)); }
Isa parse_isa(std::string_view text) { return parse_name<Isa>(text, kIsaNames, "instruction set"); }

}  // namespace tilemul
