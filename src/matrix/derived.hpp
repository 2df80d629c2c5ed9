#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "tilemul/pattern.hpp"

namespace tilemul {

/// A cache of data that is computed from a pattern on first use. The pattern owns that data, so the
/// data must hold no handle to the pattern.
class Derived {
 public:
  enum Kind : std::uint8_t {
    kColumnParts,
    kGpuRows,
    kGpuColumns,
    kExpertPlans,
    kTransposition,
    kKinds
  };

  static Derived& of(const Pattern& pattern);

  /// Returns the data of this kind, and makes it from `arguments` if needed. A kind must always be
  /// used with the same T.
  template <class T, class... Arguments>
  const T& get(Kind kind, const Arguments&... arguments) {
    std::shared_ptr<const void>& kept = kept_.at(kind);
    std::unique_lock lock(mutex_);
    if (!kept) {
      // Unlocked, since making the data may take long, and may run the caller's interrupt check.
      lock.unlock();
      std::shared_ptr<const void> made = std::make_shared<const T>(arguments...);
      lock.lock();
      if (!kept) kept = std::move(made);
    }
    return *static_cast<const T*>(kept.get());
  }

 private:
  std::mutex mutex_;
  std::array<std::shared_ptr<const void>, kKinds> kept_;
};

}  // namespace tilemul
