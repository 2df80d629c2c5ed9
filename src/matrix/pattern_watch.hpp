#pragma once

#include <memory>

#include "tilemul/pattern.hpp"

namespace tilemul {

/// Lets a cache hold a pattern's indices, and still learn when everyone else has let go of them.
class PatternWatch {
 public:
  /// `on_release` is called as the last handle goes, on whichever thread that is. A pattern has
  /// one such function. It must not throw.
  PatternWatch(const Pattern& pattern, void (*on_release)());

  /// A handle to the same indices that no watch counts.
  static Pattern uncounted(const Pattern& pattern);

  [[nodiscard]] bool is_released() const { return handles_.expired(); }

 private:
  std::weak_ptr<const void> handles_;
};

}  // namespace tilemul
