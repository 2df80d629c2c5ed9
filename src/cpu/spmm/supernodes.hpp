#pragma once

// Finds blocks inside a pattern of 1×1 blocks. Entries that neighbouring rows have in the same
// column form a *supernode*, which loads its row of the dense operand once for all of them. No zero
// is filled in, so absent elements stay absent.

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
  /// Whether these are the entries that a row has outside its supernodes. They add to the sums that
  /// the supernodes began.
  bool is_rest;
  Range blocks;
};

/// Divides a band into strands, by ascending row, and reorders the band's part of `run` to match.
/// Supernodes have at most `tallest` rows, and are made only where they save more than their
/// segments cost. A strand is cut into up to `chunks` segments.
std::vector<Strand> strands_of(std::span<const BlockRow> band, SortedRun& run, int tallest,
                               Index chunks);

}  // namespace tilemul::cpu
