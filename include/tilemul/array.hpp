#pragma once

#include <memory>

#include "tilemul/run.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

/// A row-major array that owns its memory, which is aligned to a cache line. Copies share that
/// memory.
class Array {
 public:
  /// Allocates an array on the host, and leaves its elements unset.
  static Array uninitialized(DType dtype, const Dims& shape);
  /// Allocates an array of zeros on the host.
  static Array zeros(DType dtype, const Dims& shape);
  /// Allocates an array on a CUDA device, and leaves its elements unset.
  static Array uninitialized_on_cuda(DType dtype, const Dims& shape, int device = 0);

  /// A view of the whole array. The view does not keep the memory alive.
  [[nodiscard]] const View& view() const { return view_; }
  /// The memory lives as long as any copy of this pointer.
  [[nodiscard]] const std::shared_ptr<void>& owner() const { return owner_; }

  /// A pointer to the first element. Throws DTypeError if the elements are not of type T.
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

/// Copies from the host to a CUDA device, or back. Both arrays must be row-major, with the same
/// shape and type. The copy is queued on the context's stream, and the call waits for it.
void transfer(const ConstView& from, const View& to, const Context& context = {});

/// Waits for the work that is queued on the context's stream. Throws DeviceError if that work
/// failed.
void synchronize(int device, const Context& context = {});

}  // namespace tilemul
