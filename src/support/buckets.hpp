#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "support/progress.hpp"
#include "tilemul/types.hpp"

namespace tilemul {

/// The numbers 0 … count − 1, stably sorted by a small key.
struct Buckets {
  /// Bucket k is items[starts[k]] up to items[starts[k + 1]].
  std::vector<Index> starts;
  std::vector<Index> items;

  [[nodiscard]] std::span<const Index> operator[](Index key) const {
    return std::span(items).subspan(starts[key], starts[key + 1] - starts[key]);
  }
};

template <class KeyOf>
Buckets sort_into_buckets(Index count, Index num_keys, const KeyOf& key_of) {
  // Key k is counted at k + 2. After the partial sum, starts[k + 1] is where bucket k starts, and
  // filling the bucket advances it to where bucket k + 1 starts.
  Buckets buckets{std::vector<Index>(num_keys + 2), std::vector<Index>(count)};
  for (Index item = 0; item < count; ++item) ++buckets.starts[key_of(item) + 2];
  note_progress(count + num_keys);
  std::partial_sum(buckets.starts.begin(), buckets.starts.end(), buckets.starts.begin());
  for (Index item = 0; item < count; ++item) {
    buckets.items[buckets.starts[key_of(item) + 1]++] = item;
  }
  note_progress(count);
  buckets.starts.pop_back();
  return buckets;
}

}  // namespace tilemul
