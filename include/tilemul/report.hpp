#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul {

/// The three matrices of a product, as in out = lhs·rhs.
enum class Operand : std::uint8_t { lhs, rhs, out };

/// The Operand with this name. An unknown name is an error.
Operand parse_operand(std::string_view text);

/// One value of Details. It is a std::variant with its own copy constructor, because GCC 12's has
/// undefined behaviour if it runs out of memory.
struct Detail : std::variant<Index, double, std::string, std::vector<Index>> {
  using variant::variant;
  Detail() = default;
  Detail(const Detail& other) : variant() { *this = other; }  // NOLINT(*-copy-constructor-init)
  Detail(Detail&&) = default;
  Detail& operator=(const Detail&) = default;
  Detail& operator=(Detail&&) = default;
  ~Detail() = default;
};

/// The choices that a planning method made, by name. A dot in a key means nesting, as in
/// "estimates.strip".
using Details = std::map<std::string, Detail, std::less<>>;

/// One tile's share of a plan, at the planned size. A tile is a thread, a GPU's thread block, or a
/// processor of a modelled chip.
struct TileReport {
  /// The tile's multiply-adds (stored elements × size) and its number of tasks, over all passes.
  Index work = 0;
  Index tasks = 0;
  /// How many blocks of each operand have their home on this tile.
  Index lhs_blocks = 0;
  Index rhs_blocks = 0;
  Index out_blocks = 0;
  /// The bytes of those blocks.
  Index lhs = 0;
  Index rhs = 0;
  Index out = 0;
  /// Bytes in the pass in which the tile is fullest: its own partial sums, and its copies of the
  /// operands and partial sums that other tiles hold.
  Index partials = 0;
  Index lhs_copies = 0;
  Index rhs_copies = 0;
  Index partial_copies = 0;

  /// The blocks of all three operands that have their home here, and their bytes.
  [[nodiscard]] Index blocks() const { return lhs_blocks + rhs_blocks + out_blocks; }
  [[nodiscard]] Index resident_bytes() const { return lhs + rhs + out; }
  /// The memory in use while the tile multiplies, while it adds up partial sums, and the larger of
  /// the two.
  [[nodiscard]] Index multiply_bytes() const {
    return resident_bytes() + partials + lhs_copies + rhs_copies;
  }
  [[nodiscard]] Index reduce_bytes() const { return resident_bytes() + partials + partial_copies; }
  [[nodiscard]] Index peak_bytes() const { return std::max(multiply_bytes(), reduce_bytes()); }
};

/// A plan's balance, memory and estimated time, as Plan::report() gives them.
struct Report {
  /// How a quantity varies over the tiles.
  struct Spread {
    Index least = 0;
    double mean = 0;
    Index most = 0;
    /// The standard deviation.
    double deviation = 0;
  };

  /// The method that made the schedule.
  std::string method{};
  /// The kernel that runs at the planned size, such as "spmm_strips_float32_avx2". For a model
  /// target, this is the kernel of the host's CPU.
  std::string kernel{};
  int tiles = 1;
  /// The number of tiles that have no task.
  int idle_tiles = 0;
  int passes = 1;
  /// The busiest tile's work divided by the mean of all tiles, or 1 if there is no work.
  double imbalance = 1;
  /// The bytes that are copied between tiles, over all passes.
  Index exchange_bytes = 0;
  /// The peak memory of the fullest tile.
  Index peak_tile_bytes = 0;
  /// The time of one product, according to the cost model. It is not measured.
  double estimated_seconds = 0;
  double planning_seconds = 0;
  /// How TileReport::work varies over the tiles.
  Spread work{};
  /// The fewest and the most partial sums that one reduction adds up. Reductions without any are
  /// not counted.
  Index fewest_partials = 0;
  Index most_partials = 0;
  /// The tiles with the highest and the lowest peak_bytes(). In a tie, the first one.
  int fullest_tile = 0;
  int emptiest_tile = 0;
  Details details{};
  std::vector<TileReport> per_tile{};
};

}  // namespace tilemul
