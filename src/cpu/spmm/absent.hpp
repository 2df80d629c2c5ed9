#pragma once

// Products with partial blocks. The kernels multiply whole blocks, with zeros for absent elements.
// Such a zero makes a NaN of an infinity, so sums that come out NaN are redone.

#include "cpu/runtime/team.hpp"
#include "cpu/spmm/weight_packer.hpp"

namespace tilemul::cpu {

/// Live values may hold anything for an absent element, but nearly always hold zero. Looking at
/// them is much quicker than packing them.
class FillCheck {
 public:
  explicit FillCheck(const Pattern& pattern);

  /// False also where it cannot tell quickly: for halves, and values with gaps.
  [[nodiscard]] bool is_zero(const ConstMatrixRef& values, Index stride,
                             const Primitives& primitives, const Team& team) const;
  [[nodiscard]] std::size_t memory_bytes() const { return bytes_of(runs_); }

 private:
  Shape block_;
  /// Those with an absent element.
  std::vector<MaskedRun> runs_;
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
