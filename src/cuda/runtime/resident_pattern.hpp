#pragma once

#include "cuda/kernels/args.hpp"
#include "cuda/runtime/resident.hpp"

namespace tilemul::cuda {

/// The block rows of a pattern or of its transpose, for softmax and attention, which have no plan.
class ResidentPattern {
 public:
  /// They live as long as the pattern does.
  static const ResidentPattern& of(const Pattern& pattern, bool transposed);

  ResidentPattern(const Pattern& pattern, bool transposed);

  [[nodiscard]] BlockRowList on(const Stream& stream) const;
  /// Without waiting for a first use.
  void upload(int device) const { static_cast<void>(memory_.on(device)); }
  /// In blocks.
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
