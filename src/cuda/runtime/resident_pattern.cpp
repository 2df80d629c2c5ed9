#include "cuda/runtime/resident_pattern.hpp"

#include <algorithm>

#include "matrix/derived.hpp"
#include "matrix/grid.hpp"
#include "schedule/canonical.hpp"
#include "support/buckets.hpp"

namespace tilemul::cuda {

ResidentPattern::ResidentPattern(const Pattern& pattern, bool transposed) {
  const auto turned = [&](Shape shape) { return transposed ? shape.transposed() : shape; };
  const Index per_group = turned(pattern.grid()).rows;
  sides_ = {.shape = turned(pattern.shape()),
            .block = turned(pattern.block()),
            .per_group = narrow(per_group),
            .masks = Masks::of(pattern),
            .is_transposed = transposed};
  const BlockCoordinates blocks = coordinates_of({.pattern = pattern, .transpose = transposed});
  const Buckets rows =
      sort_into_buckets(narrow(pattern.num_blocks()), pattern.num_masks() * per_group,
                        [&](Index block) { return blocks.output[block]; });
  std::vector<Entry> entries;
  entries.reserve(rows.items.size());
  for (const Index block : rows.items) entries.push_back({narrow(block), blocks.input[block]});
  std::vector<std::int32_t> order;
  for (Index first = 0; first + 1 < std::ssize(rows.starts); first += per_group) {
    for (std::int32_t row = 0; row < per_group; ++row) order.push_back(row);
    std::stable_sort(order.end() - per_group, order.end(), [&](Index a, Index b) {
      return rows[first + a].size() > rows[first + b].size();
    });
  }
  longest_ = longest_row(rows.starts);
  starts_ = memory_.add(std::vector<std::int32_t>(rows.starts.begin(), rows.starts.end()));
  entries_ = memory_.add(entries);
  heaviest_first_ = memory_.add(order);
  if (sides_.masks.empty()) return;
  const Index* starts = sides_.masks.starts;
  mask_words_ = memory_.add(std::vector(pattern.masks().begin(), pattern.masks().end()));
  mask_starts_ =
      memory_.add(std::vector(starts, starts + ceil_div(pattern.num_blocks(), kWordBits)));
}

const ResidentPattern& ResidentPattern::of(const Pattern& pattern, bool transposed) {
  return Derived::of(pattern).get<ResidentPattern>(
      transposed ? Derived::kGpuColumns : Derived::kGpuRows, pattern, transposed);
}

BlockRowList ResidentPattern::on(const Stream& stream) const {
  const std::byte* base = memory_.on(stream);
  BlockRowList block_rows = sides_;
  block_rows.starts = starts_.at(base);
  block_rows.entries = entries_.at(base);
  block_rows.heaviest_first = heaviest_first_.at(base);
  if (!sides_.masks.empty())
    block_rows.masks = {mask_words_.at(base), mask_starts_.at(base), sides_.masks.area};
  return block_rows;
}

}  // namespace tilemul::cuda
