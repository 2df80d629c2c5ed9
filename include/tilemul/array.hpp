#pragma once

#include <memory>

#include "tilemul/view.hpp"

namespace tilemul {

/// A row-major array, aligned to a cache line. Copies share the memory.
class Array {
 public:
  static Array uninitialized(DType dtype, const Dims& shape);
  static Array zeros(DType dtype, const Dims& shape);

  [[nodiscard]] const View& view() const { return view_; }
  [[nodiscard]] const std::shared_ptr<void>& owner() const { return owner_; }

  /// The elements; an error if they are not of type T.
  template <Element T>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(checked_data(kDTypeOf<T>));
  }

 private:
  Array(std::shared_ptr<void> owner, const View& view) : owner_(std::move(owner)), view_(view) {}
  [[nodiscard]] void* checked_data(DType dtype) const;

  std::shared_ptr<void> owner_;
  View view_;
};

}  // namespace tilemul
