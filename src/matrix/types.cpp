#include "tilemul/types.hpp"

#include "matrix/scalar.hpp"
#include "matrix/support.hpp"

namespace tilemul {
namespace {

constexpr std::array<std::string_view, 7> kDTypeNames{
    "float64", "float32", "float16", "bfloat16", "int8", "complex128", "complex64"};
constexpr std::array<std::string_view, 3> kKeepNames{"all", "lower", "upper"};
constexpr std::array<std::string_view, 5> kActivationNames{"none", "relu", "gelu", "gelu_tanh",
                                                           "silu"};

}  // namespace

Float16 to_float16(double value) { return convert<Float16>(value); }
BFloat16 to_bfloat16(double value) { return convert<BFloat16>(value); }
float to_float(Float16 value) { return widen(value); }
float to_float(BFloat16 value) { return widen(value); }

std::string_view name(DType dtype) { return kDTypeNames.at(static_cast<std::size_t>(dtype)); }
std::string_view name(Keep keep) { return kKeepNames.at(static_cast<std::size_t>(keep)); }
std::string_view name(Activation activation) {
  return kActivationNames.at(static_cast<std::size_t>(activation));
}

DType parse_dtype(std::string_view text) { return parse_name<DType>(text, kDTypeNames, "dtype"); }
Keep parse_keep(std::string_view text) { return parse_name<Keep>(text, kKeepNames, "keep"); }
Activation parse_activation(std::string_view text) {
  return parse_name<Activation>(text, kActivationNames, "activation");
}

}  // namespace tilemul
