#pragma once

#include "cuda/kernels/args.hpp"
#include "cuda/runtime/resident.hpp"

namespace tilemul::cuda {

/// The block rows of a pattern or of its transpose, on the device. They serve the kernels that read
/// no schedule: softmax, attention, grouped products, and the steps for partial blocks.
class ResidentPattern {
 public:
  /// The result is cached, and lives as long as the pattern does.
  static const ResidentPattern& of(const Pattern& pattern, bool transposed);

  ResidentPattern(const Pattern& pattern, bool transposed);

  [[nodiscard]] BlockRowList on(const Stream& stream) const;
  /// Uploads the lists ahead of their first use.
  void upload(int device) const { static_cast<void>(memory_.on(device)); }
  /// The number of blocks in the longest block row.
  [[nodiscard]] Index longest() const { return longest_; }

 private:
  BlockRowList sides_;
  Index longest_ = 0;
  Resident memory_;
  Resident::List<std::int32_t> starts_;
  Resident::List<Entry> entries_;
  Resident::List<std::int32_t> heaviest_first_;
  Resident::List<Word> mask_words_;
  Resident::List<Index> mask_starts_;
};

}  // namespace tilemul::cuda
