#pragma once

#include <optional>

#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// A residual connection before a norm. The call writes x + `addend` to `sum`, and normalises that
/// instead of x.
struct Residual {
  ConstView addend;
  View sum;
};

/// Options of normalize().
struct NormOptions {
  /// Added to the variance before its square root is taken.
  double epsilon = 1e-5;
  /// True for a layer norm, which subtracts the mean. False for an RMS norm, which does not.
  bool centres = true;
  /// A vector as long as the last axis of x.
  std::optional<ConstView> bias{};
  std::optional<Residual> residual{};
};

/// out = (x − mean) / √(variance + epsilon) · weight + bias along the last axis: a layer norm or an
/// RMS norm. All arrays must be float32, row-major and on the host. No output may overlap another
/// array.
void normalize(const ConstView& x, const ConstView& weight, const View& out,
               const NormOptions& options = {}, const Target& target = Target::cpu(),
               const Context& context = {});

}  // namespace tilemul
