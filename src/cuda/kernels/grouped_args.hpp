#pragma once

// A grouped product runs on the kernels of the plain ones. Only the device knows the groups, so
// small kernels write the segments there, in place of a plan.

#include "cuda/kernels/args.hpp"
#include "tilemul/grouped.hpp"

namespace tilemul::cuda {

/// Makes safe what the caller gave: `starts` gets 0, and then the greatest end so far for each
/// expert, at most `rows`; and last `rows`, which ends the rows that no expert has.
struct GroupStartsArgs {
  GroupEnds ends;
  Index rows;
  std::int32_t* starts;
};

/// For each of `slots`, a segment for each block row of one expert.
///
/// In a sampled product a slot is an expert. In S·D it is a panel of one expert's rows: those of
/// expert e start at slot e + starts[e] / panel, which leaves room for all and needs no sum.
struct GroupSegmentsArgs {
  const std::int32_t* starts;
  Index experts;
  Index slots;
  /// 0 in a sampled product.
  Index panel;
  /// Without starts, an expert is one block, and `entry` gets its entry.
  BlockRowList block_rows;
  bool has_groups;
  Segment* segments;
  Entry* entry;
};

/// Looks through the output of experts with partial blocks for NaN, and sums those elements again.
/// The product's batch is that of the experts' values, if they have one.
struct GroupRepairArgs {
  ProductArgs product;
  const std::int32_t* starts;
  Index experts;
  bool has_groups;
};

}  // namespace tilemul::cuda
