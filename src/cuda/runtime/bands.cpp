#include "cuda/runtime/bands.hpp"

#include <algorithm>

#include "cuda/runtime/resident.hpp"

namespace tilemul::cuda {

void BandLists::add_task(std::span<const Segment> segments, std::span<const Entry> entries) {
  const auto group_of = [&](const Segment& segment) { return segment.block_row / form_.grid.rows; };
  std::vector<BandStrip> own;
  for (const Segment& segment : segments) {
    for (int row = 0; row < form_.block.rows; row += tiling_.cell_rows) {
      if (std::ssize(own) == tiling_.strips ||
          (!own.empty() && group_of(own[0].segment) != group_of(segment))) {
        add_band(own, entries);
        own.clear();
      }
      own.push_back({segment, row});
    }
  }
  if (!own.empty()) add_band(own, entries);
}

void BandLists::add_band(std::span<const BandStrip> own, std::span<const Entry> entries) {
  std::vector<PlacedCell> cells;
  for (int strip = 0; strip < std::ssize(own); ++strip) {
    const auto& [segment, row] = own[strip];
    for (const Entry entry : entries.subspan(segment.begin, segment.end - segment.begin)) {
      const Index left = entry.column * form_.block.cols;
      const Index width = std::min(form_.block.cols, form_.shape.cols - left);
      for (Index col = 0; col < width; col += tiling_.cell_depth()) {
        cells.push_back(
            {narrow(left + col),
             strip,
             {entry.block, static_cast<std::uint16_t>(row), static_cast<std::uint16_t>(col)}});
      }
    }
  }
  std::ranges::stable_sort(cells, {}, &PlacedCell::column);
  // A column with more cells than a step holds becomes several slices.
  std::vector<Cells> slices;
  for (const PlacedCell& cell : cells) {
    if (slices.empty() || slices.back()[0].column != cell.column ||
        std::ssize(slices.back()) == tiling_.capacity) {
      slices.emplace_back(&cell, 1);
    } else {
      slices.back() = {slices.back().data(), slices.back().size() + 1};
    }
  }
  const Index first_step = std::ssize(steps);
  add_steps(slices);
  bands.push_back({.first_step = narrow(first_step),
                   .steps = narrow(std::ssize(steps)) - narrow(first_step),
                   .first_strip = narrow(std::ssize(strips)),
                   .strips = narrow(std::ssize(own)),
                   .group = narrow(own[0].segment.block_row / form_.grid.rows)});
  strips.insert(strips.end(), own.begin(), own.end());
}

void BandLists::add_steps(std::span<const Cells> slices) {
  const auto most = static_cast<std::size_t>(tiling_.slices());
  // Slices that together fill a cache line share a step, even if that cuts the step before short.
  const auto starts_line = [&](std::size_t slice) {
    const Index column = slices[slice][0].column;
    return column % kStepDepth == 0 && slice + most <= slices.size() &&
           slices[slice + most - 1][0].column == column + kStepDepth - tiling_.cell_depth();
  };
  while (!slices.empty()) {
    std::size_t taken = 1;
    for (Index cells = std::ssize(slices[0]);
         taken < std::min(most, slices.size()) && !starts_line(taken); ++taken) {
      cells += std::ssize(slices[taken]);
      if (cells > tiling_.capacity) break;
    }
    add_step(slices.first(taken));
    slices = slices.subspan(taken);
  }
}

void BandLists::add_step(std::span<const Cells> slices) {
  Step& step = steps.emplace_back();
  const int sixteens = tiling_.cell_depth() / kTensorSide;
  for (int i = 0; i < std::ssize(slices) * sixteens; ++i)
    step.columns[i] = slices[i / sixteens][0].column + i % sixteens * kTensorSide;
  int count = 0;
  for (int share = 0; share < tiling_.shares; ++share) {
    for (int slice = 0; slice < std::ssize(slices); ++slice) {
      for (const PlacedCell& placed : slices[slice]) {
        if (placed.strip % tiling_.shares != share) continue;
        step.masks[share] |=
            1U << (slice * tiling_.strips_in_share() + placed.strip / tiling_.shares);
        step.cells[count++] = placed.cell;
      }
    }
  }
}

}  // namespace tilemul::cuda
