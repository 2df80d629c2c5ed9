// Chooses which block rows share a thread block. Rows that use the same block columns should, since
// they then load the dense operand's rows only once. A hypergraph's volume measures those loads.

#include "plan/gpu/bands.hpp"

#include <algorithm>

#include "cuda/model/bands.hpp"
#include "plan/partition_rows.hpp"
#include "support/buckets.hpp"
#include "support/numbers.hpp"

namespace tilemul {
namespace {

using Bands = std::vector<std::vector<Index>>;

// A product that is planned on its first call should not wait for more than a fraction of a second.
constexpr Index kMostSteps = kMostPartitioningSteps / 16;

class Grouper {
 public:
  Grouper(const Problem& problem, const Target& target, const BandTiling& tiling)
      : form_(canonical_form(problem)),
        size_(problem.size),
        multiprocessors_(target.tiles),
        tiling_(tiling),
        blocks_(coordinates_of(problem)),
        rows_(sort_into_buckets(form_.num_blocks, form_.groups * form_.grid.rows,
                                [&](Index block) { return blocks_.output[block]; })),
        busy_(form_.groups) {
    for (Index row = 0; row < form_.groups * form_.grid.rows; ++row) {
      if (!rows_[row].empty()) busy_[row / form_.grid.rows].push_back(row);
    }
  }

  [[nodiscard]] Bands in_order(Index most) const {
    Bands bands;
    for (const std::vector<Index>& rows : busy_) cut(rows, most, bands);
    return bands;
  }

  [[nodiscard]] Bands partitioned(Index most, const PlanOptions& options) const {
    const Index most_parts = ceil_div(form_.grid.rows, most);
    if (most_parts > kMaxTiles || partitioning_steps(form_.num_blocks, most_parts) > kMostSteps)
      return in_order(most);
    Bands bands;
    for (const std::vector<Index>& rows : busy_) {
      const Index parts = ceil_div(std::ssize(rows), most);
      if (parts == 1) bands.push_back(rows);
      if (parts <= 1) continue;
      const std::vector<int> part_of = options.partitioner(
          graph_of(rows), {.parts = static_cast<int>(parts),
                           .tolerance = real(most * parts) / real(std::ssize(rows)) - 1,
                           .seed = options.seed});
      Bands found(parts);
      for (std::size_t i = 0; i < rows.size(); ++i) found[part_of[i]].push_back(rows[i]);
      for (const std::vector<Index>& part : found) cut(part, most, bands);
    }
    return bands;
  }

  // Sorts the bands, heaviest first, and returns their estimated cycles.
  [[nodiscard]] double sort(Bands& bands) const {
    std::vector<Index> last_band(form_.grid.cols, -1);
    std::vector<std::pair<double, std::vector<Index>>> weighed;
    double total = 0;
    for (std::vector<Index>& band : bands) {
      Index blocks = 0;
      Index columns = 0;
      for (const Index row : band) {
        blocks += std::ssize(rows_[row]);
        for (const Index block : rows_[row]) {
          const Index number = std::ssize(weighed);
          columns += std::exchange(last_band[blocks_.input[block]], number) != number ? 1 : 0;
        }
      }
      const double cycles = band_cycles(tiling_, std::ssize(band) * form_.block.rows,
                                        columns * form_.block.cols, blocks * form_.block.area());
      total += cycles;
      weighed.emplace_back(cycles, std::move(band));
    }
    if (bands.empty()) return 0;
    std::ranges::stable_sort(weighed,
                             [](const auto& a, const auto& b) { return a.first > b.first; });
    for (std::size_t i = 0; i < bands.size(); ++i) bands[i] = std::move(weighed[i].second);
    const Index waves =
        ceil_div(std::ssize(bands) * ceil_div(size_, tiling_.cols), multiprocessors_);
    return std::max(weighed[0].first, real(waves) * total / real(std::ssize(bands)));
  }

 private:
  static void cut(const std::vector<Index>& rows, Index most, Bands& bands) {
    const Index parts = ceil_div(std::ssize(rows), most);
    for (Index part = 0; part < parts; ++part) {
      const Range run = even_part({0, std::ssize(rows)}, part, parts);
      bands.emplace_back(rows.begin() + run.begin, rows.begin() + run.end);
    }
  }

  // Rows weigh the same, since each takes the same registers.
  [[nodiscard]] Hypergraph graph_of(const std::vector<Index>& rows) const {
    std::vector<std::pair<std::int32_t, std::int32_t>> pins;
    for (std::int32_t vertex = 0; vertex < std::ssize(rows); ++vertex) {
      for (const Index block : rows_[rows[vertex]]) pins.emplace_back(blocks_.input[block], vertex);
    }
    std::ranges::sort(pins);
    Hypergraph graph{.vertex_weights = std::vector<Index>(rows.size(), 1)};
    for (std::size_t i = 0; i < pins.size(); ++i) {
      graph.pins.push_back(pins[i].second);
      if (i + 1 < pins.size() && pins[i + 1].first == pins[i].first) continue;
      graph.net_weights.push_back(1);
      graph.net_starts.push_back(std::ssize(graph.pins));
    }
    return graph;
  }

  CanonicalProblem form_;
  Index size_;
  int multiprocessors_;
  BandTiling tiling_;
  BlockCoordinates blocks_;
  Buckets rows_;
  // For each group, the block rows that have blocks.
  Bands busy_;
};

}  // namespace

Bands choose_bands(const Problem& problem, const Target& target, const PlanOptions& options) {
  const CanonicalProblem form = canonical_form(problem);
  const std::optional<BandTiling> tiling = choose_band_tiling(form);
  if (!tiling || problem.size <= kThinSide) return {};
  Index most = std::max<Index>(1, Index{tiling->strips} * tiling->cell_rows / form.block.rows);
  if (options.bands && *options.bands >= form.grid.rows) return {};
  if (options.bands) most = std::min(most, ceil_div(form.grid.rows, *options.bands));

  const Grouper grouper(problem, target, *tiling);
  Bands best = grouper.in_order(most);
  double least = grouper.sort(best);
  const auto is_better = [&](Bands other) {
    const double cycles = grouper.sort(other);
    if (cycles >= least) return false;
    best = std::move(other);
    least = cycles;
    return true;
  };
  // Bands of fewer rows load more, but may fill the last wave of thread blocks better.
  for (Index rows = most - 1; rows > 1 && !options.bands; --rows) {
    if (is_better(grouper.in_order(rows))) most = rows;
  }
  const double alone = tiled_cycles(form, problem.size, target.tiles);
  // Partitioning is assumed to speed the bands up by at most this factor.
  constexpr double kMostGain = 3;
  if (options.bands || least < kMostGain * alone) is_better(grouper.partitioned(most, options));
  return options.bands || least < alone ? best : Bands{};
}

}  // namespace tilemul
