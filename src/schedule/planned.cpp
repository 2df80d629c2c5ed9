#include "schedule/planned.hpp"

namespace tilemul {
namespace {

constexpr const char* kTilingKey = "measured.tiling";
constexpr const char* kKernelKey = "measured.kernel";

}  // namespace

Details all_details(const Planned& planned) {
  Details details = planned.details;
  if (!planned.measured) return details;
  const auto& [kernel, vector_bytes, vectors, chunk_cols, tallest] = *planned.measured;
  details[kTilingKey] = std::vector{vector_bytes, vectors, chunk_cols, tallest};
  if (!kernel.empty()) details[kKernelKey] = kernel;
  return details;
}

void take_measured_from_details(Planned& planned) {
  const auto tiling = planned.details.extract(kTilingKey);
  const auto kernel = planned.details.extract(kKernelKey);
  const auto* numbers = tiling ? std::get_if<std::vector<Index>>(&tiling.mapped()) : nullptr;
  const auto* name = kernel ? std::get_if<std::string>(&kernel.mapped()) : nullptr;
  if (numbers == nullptr || numbers->size() != 4) return;
  planned.measured = {name != nullptr ? *name : "", (*numbers)[0], (*numbers)[1], (*numbers)[2],
                      (*numbers)[3]};
}

}  // namespace tilemul
