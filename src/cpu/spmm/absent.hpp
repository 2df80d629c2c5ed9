#pragma once

// Products with partial blocks. The kernels multiply whole blocks, with zeros for absent elements.
// Zero times infinity is NaN, so sums that come out NaN are computed again without those zeros.

#include "cpu/runtime/team.hpp"
#include "cpu/spmm/weight_packer.hpp"

namespace tilemul::cpu {

/// Checks that live values hold zero for every absent element. They may hold anything there, but
/// nearly always hold zero, and checking is much quicker than packing.
class FillCheck {
 public:
  explicit FillCheck(const Pattern& pattern);

  /// Also returns false where it cannot tell quickly, as for 16-bit types and for values with gaps.
  [[nodiscard]] bool is_zero(const ConstMatrixRef& values, Index stride,
                             const Primitives& primitives, const Team& team) const;
  [[nodiscard]] std::size_t memory_bytes() const { return bytes_of(runs_); }

 private:
  Shape block_;
  /// The runs that have an absent element.
  std::vector<MaskedRun> runs_;
};

/// Sums of a band that the last of `steps` has finished.
struct FinishedSums {
  Range steps;
  /// Either live values, whose blocks lie `stride` elements apart, or all the packed values.
  ConstMatrixRef values;
  Index stride;
  bool is_packed;
  /// `dense` starts at the first column of the sums, and `sums` at the top of the band.
  ConstMatrixRef dense;
  MatrixRef sums;
  Index width;
  /// Scratch memory, as large as the band's sums.
  std::byte* spare;
};

/// Recomputes each sum that is NaN, from only the elements that are present.
void redo_nan_sums(const FinishedSums& band, const CanonicalProblem& form, const Layout& layout,
                   const WeightPacker& packer, const Primitives& primitives);

}  // namespace tilemul::cpu
