#pragma once

// What a planner hands to a back end, and a saved plan keeps.

#include <optional>
#include <string>

#include "tilemul/report.hpp"
#include "tilemul/schedule.hpp"

namespace tilemul {

/// A CPU tiling that won when it was timed. It only ever selects among a machine's own.
struct TilingRecord {
  /// If empty, any kernel.
  std::string kernel;
  Index vector_bytes;
  /// 0 for one column at a time, and 0 for a dense operand that is read in place.
  Index vectors;
  Index chunk_cols;
  Index tallest_supernode;

  friend bool operator==(const TilingRecord&, const TilingRecord&) = default;
};

struct Planned {
  Schedule schedule{};
  std::string method{};
  /// What the method has to say. No back end reads it.
  Details details{};
  std::optional<TilingRecord> measured{};
};

/// Reports and files hold the measured tiling among the details.
Details all_details(const Planned& planned);
void take_measured_from_details(Planned& planned);

}  // namespace tilemul
