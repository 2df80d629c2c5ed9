#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

/// As they are written: out = lhs·rhs.
enum class Operand : std::uint8_t { lhs, rhs, out };

Operand parse_operand(std::string_view text);

/// A variant but for its copying: GCC 12's is undefined if that runs out of memory.
struct Detail : std::variant<Index, double, std::string, std::vector<Index>> {
  using variant::variant;
  Detail() = default;
  Detail(const Detail& other) : variant() { *this = other; }  // NOLINT(*-copy-constructor-init)
  Detail(Detail&&) = default;
  Detail& operator=(const Detail&) = default;
  Detail& operator=(Detail&&) = default;
  ~Detail() = default;
};

/// What a method chose. A dot in a key nests it, as in "estimates.strip".
using Details = std::map<std::string, Detail, std::less<>>;

/// One tile's share of a plan, at the planned size.
struct TileReport {
  /// Stored elements × size, and tasks, in all passes.
  Index work = 0;
  Index tasks = 0;
  /// The blocks of each operand that are at home here, and their bytes.
  Index lhs_blocks = 0;
  Index rhs_blocks = 0;
  Index out_blocks = 0;
  Index lhs = 0;
  Index rhs = 0;
  Index out = 0;
  /// Bytes in the tile's fullest pass: its own partials, and copies of what other tiles hold.
  Index partials = 0;
  Index lhs_copies = 0;
  Index rhs_copies = 0;
  Index partial_copies = 0;

  [[nodiscard]] Index blocks() const { return lhs_blocks + rhs_blocks + out_blocks; }
  [[nodiscard]] Index resident_bytes() const { return lhs + rhs + out; }
  [[nodiscard]] Index multiply_bytes() const {
    return resident_bytes() + partials + lhs_copies + rhs_copies;
  }
  [[nodiscard]] Index reduce_bytes() const { return resident_bytes() + partials + partial_copies; }
  [[nodiscard]] Index peak_bytes() const { return std::max(multiply_bytes(), reduce_bytes()); }
};

struct Report {
  struct Spread {
    Index least = 0;
    double mean = 0;
    Index most = 0;
    /// The standard deviation.
    double deviation = 0;
  };

  std::string method{};
  /// What multiplies the planned size, as in "spmm_strips_float32_avx2". For a model, the host's.
  std::string kernel{};
  int tiles = 1;
  /// Those without a task.
  int idle_tiles = 0;
  int passes = 1;
  /// The most work on a tile over the mean of all tiles; 1 without work.
  double imbalance = 1;
  /// All copies of all passes.
  Index exchange_bytes = 0;
  Index peak_tile_bytes = 0;
  /// From the cost model. Nothing is timed.
  double estimated_seconds = 0;
  double planning_seconds = 0;
  Spread work{};
  /// In one reduction, of those that have any.
  Index fewest_partials = 0;
  Index most_partials = 0;
  /// By peak bytes; the first of equals.
  int fullest_tile = 0;
  int emptiest_tile = 0;
  Details details{};
  std::vector<TileReport> per_tile{};
};

}  // namespace tilemul
