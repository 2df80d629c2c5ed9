#pragma once

// A grouped product runs on the ordinary product kernels. Only the device knows the groups' sizes,
// so small kernels write the segments there, in place of a plan.

#include "cuda/kernels/args.hpp"
#include "tilemul/grouped.hpp"

namespace tilemul::cuda {

/// Turns the caller's `ends` into safe `starts`. These are 0, then for each expert the greatest end
/// so far, clamped to `rows`, and last `rows` itself, which ends the rows that belong to no expert.
struct GroupStartsArgs {
  GroupEnds ends;
  Index rows;
  std::int32_t* starts;
};

/// Each of `slots` belongs to one expert, and gets a segment for each block row of that expert.
///
/// In a sampled product, a slot is a whole expert. In S·D it is a panel of an expert's rows. Expert
/// e's panels start at slot e + starts[e] / panel, which leaves enough room without a prefix sum.
struct GroupSegmentsArgs {
  const std::int32_t* starts;
  Index experts;
  Index slots;
  /// 0 in a sampled product.
  Index panel;
  /// If this has no `starts`, each expert is one dense block, whose entry is written to `entry`.
  BlockRowList block_rows;
  bool has_groups;
  Segment* segments;
  Entry* entry;
};

/// For experts with partial blocks: sums each NaN of the output again, without the absent elements.
/// The product's batch axis steps through the experts' values, if they have that axis.
struct GroupRepairArgs {
  ProductArgs product;
  const std::int32_t* starts;
  Index experts;
  bool has_groups;
};

}  // namespace tilemul::cuda
