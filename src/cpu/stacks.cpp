#include "cpu/stacks.hpp"

#include <algorithm>
#include <array>

#include "plan/kernel_limits.hpp"
#include "support/numbers.hpp"

namespace tilemul::cpu {
namespace {

// In the time of a single element. One in a stack takes little more than its multiply-adds, and a
// segment has its sums to load and store, and a branch to miss.
constexpr double kStackedElement = 0.45;
constexpr double kStackItself = 0.35;
constexpr double kSegment = 3;

// For each entry of a band, how many lines have it without a break, from its own on.
std::vector<std::uint8_t> depths_of(std::span<const Line> band, const SortedRun& run, int tallest) {
  const Index first = band.front().blocks.begin;
  std::vector<std::uint8_t> depths(band.back().blocks.end - first, 1);
  for (Index line = std::ssize(band) - 2; line >= 0; --line) {
    auto [at, end] = band[line].blocks;
    auto [below, below_end] = band[line + 1].blocks;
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

double saving(std::span<const Line> lines, Index stacks, Index chunks) {
  const double height = real(std::ssize(lines));
  const auto segments = [&](Index entries) { return kSegment * real(std::min(entries, chunks)); };
  double saved = real(stacks) * (height * (1 - kStackedElement) - kStackItself) -
                 segments(stacks) * (height + 1) / 2;
  for (const Line& line : lines)
    saved += segments(line.blocks.size()) - segments(line.blocks.size() - stacks);
  return saved;
}

// The height to stack from each line, if no earlier stack covers it. Greed would not do: once out
// of step with the nodes of a mesh, it would stay so.
std::vector<std::int16_t> best_heights(std::span<const Line> band,
                                       std::span<const std::uint8_t> depths, Index chunks) {
  const Index first = band.front().blocks.begin;
  std::vector<std::int16_t> heights(band.size(), 1);
  std::vector<double> saved_from(band.size() + 1);
  for (Index line = std::ssize(band) - 1; line >= 0; --line) {
    std::array<Index, kTallestStack + 1> of_depth{};
    for (Index at = band[line].blocks.begin; at < band[line].blocks.end; ++at)
      ++of_depth[depths[at - first]];
    saved_from[line] = saved_from[line + 1];
    Index stacks = 0;
    for (std::int16_t height = kTallestStack; height > 1; --height) {
      stacks += of_depth[height];
      if (stacks == 0) continue;
      const double saved =
          saving(band.subspan(line, height), stacks, chunks) + saved_from[line + height];
      if (saved <= saved_from[line]) continue;
      saved_from[line] = saved;
      heights[line] = height;
    }
  }
  return heights;
}

// Moves the stacks of `lines` to the front of their blocks. `depths` are those of the first line.
void add_stacked(std::vector<Strand>& strands, std::uint32_t number, std::span<const Line> lines,
                 std::span<const std::uint8_t> depths, SortedRun& run, SortedRun& copy) {
  const Range all{lines.front().blocks.begin, lines.back().blocks.end};
  const auto height = static_cast<std::int16_t>(lines.size());
  copy.places.assign(run.places.begin() + all.begin, run.places.begin() + all.end);
  copy.inputs.assign(run.inputs.begin() + all.begin, run.inputs.begin() + all.end);
  const Index stacks =
      std::count_if(depths.begin(), depths.end(), [&](int depth) { return depth >= height; });
  Index rest = all.begin + stacks * height;
  strands.push_back({number, height, false, {all.begin, rest}});
  for (std::uint32_t i = 0; i < lines.size(); ++i) {
    const Index first_rest = rest;
    Index stacked = all.begin + i;
    Index top = 0;
    for (Index at = lines[i].blocks.begin - all.begin; at < lines[i].blocks.end - all.begin; ++at) {
      while (top < std::ssize(depths) && depths[top] < height) ++top;
      const bool is_stacked = top < std::ssize(depths) && copy.inputs[top] == copy.inputs[at];
      Index& to = is_stacked ? stacked : rest;
      run.places[to] = copy.places[at];
      run.inputs[to] = copy.inputs[at];
      to += is_stacked ? height : 1;
      top += is_stacked ? 1 : 0;
    }
    if (rest > first_rest) strands.push_back({number + i, 1, true, {first_rest, rest}});
  }
}

}  // namespace

std::vector<Strand> strands_of(std::span<const Line> band, SortedRun& run, int tallest,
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
  for (std::uint32_t line = 0; line < band.size(); line += heights[line]) {
    const Range blocks = band[line].blocks;
    if (heights[line] == 1) {
      strands.push_back({line, 1, false, blocks});
    } else {
      add_stacked(
          strands, line, band.subspan(line, heights[line]),
          std::span(depths).subspan(blocks.begin - band.front().blocks.begin, blocks.size()), run,
          copy);
    }
  }
  return strands;
}

}  // namespace tilemul::cpu
