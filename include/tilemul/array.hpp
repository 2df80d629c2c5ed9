#pragma once

#include <memory>

#include "tilemul/run.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

/// A row-major array, aligned to a cache line. Copies share the memory.
class Array {
 public:
  static Array uninitialized(DType dtype, const Dims& shape);
  static Array zeros(DType dtype, const Dims& shape);
  /// Uninitialised, in the memory of a CUDA device.
  static Array uninitialized_on_cuda(DType dtype, const Dims& shape, int device = 0);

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

/// Between the host and a CUDA device, for row-major arrays of one shape and type. The copy follows
/// the work on the context's stream, and the call waits for it.
void transfer(const ConstView& from, const View& to, const Context& context = {});

/// Waits for the work on the context's stream, and raises any fault of it.
void synchronize(int device, const Context& context = {});

}  // namespace tilemul
