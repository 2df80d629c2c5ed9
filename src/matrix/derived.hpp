#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "tilemul/pattern.hpp"

namespace tilemul {

/// Indices that are worked out from a pattern on first use. The pattern owns them, so they must
/// hold no handle to it.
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

  /// Each kind has one type T, which is made from `arguments`.
  template <class T, class... Arguments>
  const T& get(Kind kind, const Arguments&... arguments) {
    std::shared_ptr<const void>& kept = kept_.at(kind);
    std::unique_lock lock(mutex_);
    if (!kept) {
      // Making may take long, and may ask the caller about interrupts.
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
