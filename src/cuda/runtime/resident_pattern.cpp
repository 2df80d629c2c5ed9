#include "cuda/runtime/resident_pattern.hpp"

#include <algorithm>

#include "matrix/block_rows.hpp"
#include "matrix/derived.hpp"

namespace tilemul::cuda {

ResidentPattern::ResidentPattern(const Pattern& pattern, bool transposed) {
  std::vector<Entry> entries(narrow(pattern.num_blocks()));
  const BlockRows rows(pattern, transposed);
  for (Index i = 0; i < pattern.num_blocks(); ++i)
    entries[i] = {narrow(transposed ? rows.places[i] : i), rows.columns[i]};
  std::vector<std::int32_t> order;
  for (Index group = 0; group < pattern.num_masks() && rows.per_group > 0; ++group) {
    const auto starts = rows.starts.subspan(group * rows.per_group);
    for (std::int32_t block_row = 0; block_row < rows.per_group; ++block_row)
      order.push_back(block_row);
    std::stable_sort(order.end() - rows.per_group, order.end(), [&](Index a, Index b) {
      return starts[a + 1] - starts[a] > starts[b + 1] - starts[b];
    });
  }
  sides_ = {.shape = rows.shape, .block = rows.block, .per_group = narrow(rows.per_group)};
  longest_ = rows.longest();
  starts_ = memory_.add(std::vector<std::int32_t>(rows.starts.begin(), rows.starts.end()));
  entries_ = memory_.add(entries);
  heaviest_first_ = memory_.add(order);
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
  return block_rows;
}

}  // namespace tilemul::cuda
