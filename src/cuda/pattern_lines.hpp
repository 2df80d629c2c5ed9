#pragma once

#include "cuda/jobs.hpp"
#include "cuda/resident.hpp"

namespace tilemul::cuda {

/// The block rows of a pattern or of its transpose, for softmax and attention, which have no plan.
class PatternLines {
 public:
  /// They live as long as the pattern does.
  static const PatternLines& of(const Pattern& pattern, bool transposed);

  PatternLines(const Pattern& pattern, bool transposed);

  [[nodiscard]] Lines on(const Stream& stream) const;
  /// In blocks.
  [[nodiscard]] Index longest() const { return longest_; }

 private:
  Lines lines_;
  Index longest_ = 0;
  Resident memory_;
  Resident::List<std::int32_t> starts_;
  Resident::List<Entry> entries_;
  Resident::List<std::int32_t> heaviest_first_;
};

}  // namespace tilemul::cuda
