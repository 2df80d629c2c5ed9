#pragma once

// What a planner hands to a back end, and a saved plan keeps.

#include <optional>
#include <string>

#include "tilemul/report.hpp"
#include "tilemul/schedule.hpp"

namespace tilemul {

/// The CPU tiling that was fastest when timed. It only selects among the tilings that a machine
/// would consider anyway, and is ignored if none matches.
struct TilingRecord {
  /// The kernel's name. If it is empty, any kernel matches.
  std::string kernel;
  Index vector_bytes;
  /// The panel's width in vectors, or 0 for one column at a time.
  Index vectors;
  /// 0 if the dense operand is read in place.
  Index chunk_cols;
  Index tallest_supernode;

  friend bool operator==(const TilingRecord&, const TilingRecord&) = default;
};

struct Planned {
  Schedule schedule{};
  std::string method{};
  /// The method's choices, for reports. No back end reads them.
  Details details{};
  std::optional<TilingRecord> measured{};
};

/// Reports and saved plans hold the measured tiling among the details. These two functions put it
/// in, and take it out again.
Details all_details(const Planned& planned);
void take_measured_from_details(Planned& planned);

}  // namespace tilemul
