#include "cpu/spmm/supernodes.hpp"

#include <algorithm>
#include <array>

#include "cpu/kernel_limits.hpp"
#include "support/numbers.hpp"

namespace tilemul::cpu {
namespace {

// Costs, where one element outside a supernode costs 1. An element in a supernode costs little more
// than its multiply-adds. A segment loads and stores its sums, and mispredicts a branch.
constexpr double kSupernodeElement = 0.45;
constexpr double kSupernodeItself = 0.35;
constexpr double kSegment = 3;

// For each entry of a band: how many consecutive rows, starting with its own, have an entry in its
// column. The count stops at `tallest`.
std::vector<std::uint8_t> depths_of(std::span<const BlockRow> band, const SortedRun& run,
                                    int tallest) {
  const Index first = band.front().blocks.begin;
  std::vector<std::uint8_t> depths(band.back().blocks.end - first, 1);
  for (Index row = std::ssize(band) - 2; row >= 0; --row) {
    auto [at, end] = band[row].blocks;
    auto [below, below_end] = band[row + 1].blocks;
    while (at < end && below < below_end) {
      const std::int32_t own = run.inputs[at];
      const std::int32_t other = run.inputs[below];
      if (own == other) depths[at - first] = std::min(tallest, depths[below - first] + 1);
      at += own <= other ? 1 : 0;
      below += other <= own ? 1 : 0;
    }
  }
  return depths;
}

double saving(std::span<const BlockRow> rows, Index supernodes, Index chunks) {
  const double height = real(std::ssize(rows));
  const auto segments = [&](Index entries) { return kSegment * real(std::min(entries, chunks)); };
  double saved = real(supernodes) * (height * (1 - kSupernodeElement) - kSupernodeItself) -
                 segments(supernodes) * (height + 1) / 2;
  for (const BlockRow& row : rows)
    saved += segments(row.blocks.size()) - segments(row.blocks.size() - supernodes);
  return saved;
}

// For each row, the best height of a supernode that starts there. A greedy choice would not do:
// once out of step with the nodes of a mesh, it would stay out of step.
std::vector<std::int16_t> best_heights(std::span<const BlockRow> band,
                                       std::span<const std::uint8_t> depths, Index chunks) {
  const Index first = band.front().blocks.begin;
  std::vector<std::int16_t> heights(band.size(), 1);
  std::vector<double> saved_from(band.size() + 1);
  for (Index row = std::ssize(band) - 1; row >= 0; --row) {
    std::array<Index, kTallestSupernode + 1> of_depth{};
    for (Index at = band[row].blocks.begin; at < band[row].blocks.end; ++at)
      ++of_depth[depths[at - first]];
    saved_from[row] = saved_from[row + 1];
    Index supernodes = 0;
    for (std::int16_t height = kTallestSupernode; height > 1; --height) {
      supernodes += of_depth[height];
      if (supernodes == 0) continue;
      const double saved =
          saving(band.subspan(row, height), supernodes, chunks) + saved_from[row + height];
      if (saved <= saved_from[row]) continue;
      saved_from[row] = saved;
      heights[row] = height;
    }
  }
  return heights;
}

// Moves the supernodes of `rows` to the front of their blocks. `depths` are those of the first row.
void add_supernodes(std::vector<Strand>& strands, std::uint32_t number,
                    std::span<const BlockRow> rows, std::span<const std::uint8_t> depths,
                    SortedRun& run, SortedRun& copy) {
  const Range all{rows.front().blocks.begin, rows.back().blocks.end};
  const auto height = static_cast<std::int16_t>(rows.size());
  copy.places.assign(run.places.begin() + all.begin, run.places.begin() + all.end);
  copy.inputs.assign(run.inputs.begin() + all.begin, run.inputs.begin() + all.end);
  const Index supernodes =
      std::ranges::count_if(depths, [&](int depth) { return depth >= height; });
  Index rest = all.begin + supernodes * height;
  strands.push_back({number, height, false, {all.begin, rest}});
  for (std::uint32_t i = 0; i < rows.size(); ++i) {
    const Index first_rest = rest;
    Index shared = all.begin + i;
    Index top = 0;
    for (Index at = rows[i].blocks.begin - all.begin; at < rows[i].blocks.end - all.begin; ++at) {
      while (top < std::ssize(depths) && depths[top] < height) ++top;
      const bool is_shared = top < std::ssize(depths) && copy.inputs[top] == copy.inputs[at];
      Index& to = is_shared ? shared : rest;
      run.places[to] = copy.places[at];
      run.inputs[to] = copy.inputs[at];
      to += is_shared ? height : 1;
      top += is_shared ? 1 : 0;
    }
    if (rest > first_rest) strands.push_back({number + i, 1, true, {first_rest, rest}});
  }
}

}  // namespace

std::vector<Strand> strands_of(std::span<const BlockRow> band, SortedRun& run, int tallest,
                               Index chunks) {
  std::vector<std::uint8_t> depths;
  std::vector<std::int16_t> heights(band.size(), 1);
  if (tallest > 1) {
    depths = depths_of(band, run, tallest);
    heights = best_heights(band, depths, chunks);
  }
  std::vector<Strand> strands;
  strands.reserve(band.size());
  SortedRun copy;
  for (std::uint32_t row = 0; row < band.size(); row += heights[row]) {
    const Range blocks = band[row].blocks;
    if (heights[row] == 1) {
      strands.push_back({row, 1, false, blocks});
    } else {
      add_supernodes(
          strands, row, band.subspan(row, heights[row]),
          std::span(depths).subspan(blocks.begin - band.front().blocks.begin, blocks.size()), run,
          copy);
    }
  }
  return strands;
}

}  // namespace tilemul::cpu
