#pragma once

// The blocks inside a pattern of single elements. Where neighbouring rows have entries in the same
// place, those form a *supernode*, which loads its row of the dense operand once for all of them.
// No zero is filled in, so absent stays absent.

#include <cstdint>
#include <span>
#include <vector>

#include "tilemul/types.hpp"

namespace tilemul::cpu {

/// Blocks in the order of their block rows, and within a row by ascending block column.
struct SortedRun {
  /// Their numbers in the pattern.
  std::vector<Index> places;
  std::vector<std::int32_t> inputs;
};

/// Some blocks of one block row, as a range of a sorted run.
struct BlockRow {
  std::int32_t output;
  Range blocks;
};

/// Blocks that add to `height` rows of a band, from `row` on: supernode after supernode.
struct Strand {
  std::uint32_t row;
  std::int16_t height;
  /// What the row of a supernode has besides, which adds to the supernodes' sums.
  bool is_rest;
  Range blocks;
};

/// Divides a band into strands, by ascending row, and reorders its part of `run` to match.
/// Supernodes are at most `tallest`, and are made where they save more than their segments cost, of
/// which a strand has up to `chunks`.
std::vector<Strand> strands_of(std::span<const BlockRow> band, SortedRun& run, int tallest,
                               Index chunks);

}  // namespace tilemul::cpu
