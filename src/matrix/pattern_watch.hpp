#pragma once

#include <memory>

#include "tilemul/pattern.hpp"

namespace tilemul {

/// Lets a cache hold a pattern's indices, and still learn when everyone else has let go of them.
class PatternWatch {
 public:
  /// `on_release` is called when the last handle is destroyed, on the thread that destroys it. It
  /// must not throw. A pattern has only one such function.
  PatternWatch(const Pattern& pattern, void (*on_release)());

  /// A handle to the same pattern that does not count as a use, so it does not delay the release.
  static Pattern uncounted(const Pattern& pattern);

  [[nodiscard]] bool is_released() const { return handles_.expired(); }

 private:
  std::weak_ptr<const void> handles_;
};

}  // namespace tilemul
