#pragma once

#include <optional>

#include "tilemul/run.hpp"
#include "tilemul/target.hpp"

namespace tilemul {

/// A residual connection before a norm: `sum` becomes the input plus `addend`, and is normalised.
struct Residual {
  ConstView addend;
  View sum;
};

struct NormOptions {
  double epsilon = 1e-5;
  /// Whether the mean is taken out, as in a layer norm. An RMS norm leaves it in.
  bool centres = true;
  /// As long as a row.
  std::optional<ConstView> bias{};
  std::optional<Residual> residual{};
};

/// out = (x − mean) / √(variance + epsilon) · weight + bias, along the last axis: what stands
/// between the layers of a transformer. All arrays are float32, row-major and on the host, and no
/// output overlaps another array.
void normalize(const ConstView& x, const ConstView& weight, const View& out,
               const NormOptions& options = {}, const Target& target = Target::cpu(),
               const Context& context = {});

}  // namespace tilemul
