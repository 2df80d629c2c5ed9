#pragma once

// Products with partial blocks. The kernels multiply whole blocks, so an absent element must be
// zero when they read it. Even then it makes a NaN of an infinity, so sums that come out NaN are
// redone.

#include "cpu/spmm/weight_packer.hpp"

namespace tilemul::cpu {

/// Live values may hold anything where an element is absent, but nearly always hold zero. If there
/// are few such places, looking at them is much quicker than packing the values.
class AbsentPlaces {
 public:
  AbsentPlaces(const Pattern& pattern, const Layout& layout);

  /// Whether are_zero() can tell, for blocks that lie `stride` elements apart.
  [[nodiscard]] bool can_check(const ConstMatrixRef& values, Index stride) const;
  [[nodiscard]] bool are_zero(const ConstMatrixRef& values, Index stride, Index step) const;
  [[nodiscard]] std::size_t memory_bytes() const { return bytes_of(starts_) + bytes_of(offsets_); }

 private:
  Shape block_;
  bool has_masks_;
  /// For each step, a run of the offsets into contiguous values. Empty if there would be too many.
  std::vector<Index> starts_;
  std::vector<std::uint32_t> offsets_;
};

/// Sums of a band that the last of `steps` has finished.
struct FinishedSums {
  Range steps;
  /// Live values, whose blocks lie `stride` elements apart; or all packed ones.
  ConstMatrixRef values;
  Index stride;
  bool is_packed;
  /// From the first column of the sums, and from the top of the band.
  ConstMatrixRef dense;
  MatrixRef sums;
  Index width;
  /// As much memory as the band's sums take.
  std::byte* spare;
};

/// Sums those that are NaN again, over the elements that are present.
void redo_nan_sums(const FinishedSums& band, const CanonicalProblem& form, const Layout& layout,
                   const WeightPacker& packer, const Primitives& primitives);

}  // namespace tilemul::cpu
