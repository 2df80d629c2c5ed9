#pragma once

// The bytes of a saved plan. docs/files.md describes them.

#include "schedule/planned.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

struct SavedPlan {
  Problem problem;
  int tiles;
  /// Set only if the target had `insists_on_isa`.
  std::optional<Isa> isa;
  std::optional<Chip> chip;
  Planned planned;
  bool for_cuda = false;
};

/// A file ends with the checksum of all that comes before.
inline constexpr std::size_t kPlanChecksumBytes = 8;
std::string plan_checksum(std::string_view bytes);

std::string encode_plan(const SavedPlan& plan);

/// Checks the form and the pattern. The caller must validate the problem, target and schedule.
SavedPlan decode_plan(std::string_view bytes);

}  // namespace tilemul
