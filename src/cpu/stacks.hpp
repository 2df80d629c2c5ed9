#pragma once

// The blocks inside a pattern of single elements. Where neighbouring lines have entries in the same
// place, those form a *stack*, which loads its row of the dense operand once for all of them. No
// zero is filled in, so absent stays absent.

#include <cstdint>
#include <span>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul::cpu {

/// Blocks in the order of their output lines, and within a line by ascending input line.
struct SortedRun {
  /// Their numbers in the pattern.
  std::vector<Index> places;
  std::vector<std::int32_t> inputs;
};

/// Some blocks of one output line, as a range of a sorted run.
struct Line {
  std::int32_t output;
  Range blocks;
};

/// Blocks that add to `height` lines of a band, from `line` on: stack after stack.
struct Strand {
  std::uint32_t line;
  std::int16_t height;
  /// What a stacked line has besides, which adds to the stacks' sums.
  bool is_rest;
  Range blocks;
};

/// Divides a band into strands, by ascending line, and reorders its part of `run` to match. Stacks
/// are at most `tallest`, and are made where they save more than their segments cost, of which a
/// strand has up to `chunks`.
std::vector<Strand> strands_of(std::span<const Line> band, SortedRun& run, int tallest,
                               Index chunks);

}  // namespace tilemul::cpu
