#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "tilemul/error.hpp"
#include "tilemul/types.hpp"

namespace tilemul {

/// The most axes that a view may have.
inline constexpr int kMaxRank = 12;

/// The `device` of ordinary host memory. CUDA devices are numbered from 0.
inline constexpr int kHost = -1;

/// The extents or the strides of a view. Held inline, so that a view never allocates.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<Index> values) {
    for (const Index value : values) push_back(value);
  }

  void push_back(Index value) {
    if (size_ == kMaxRank) throw ShapeError("an array may have at most 12 axes");
    values_[size_++] = value;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const Index* begin() const { return values_.data(); }
  [[nodiscard]] const Index* end() const { return values_.data() + size_; }

  /// A negative axis counts from the end.
  Index operator[](int axis) const { return values_[axis < 0 ? axis + size_ : axis]; }
  Index& operator[](int axis) { return values_[axis < 0 ? axis + size_ : axis]; }

  /// All but the last `count` axes.
  [[nodiscard]] Dims without_last(int count) const {
    Dims leading = *this;
    leading.size_ = std::max(0, size_ - count);
    return leading;
  }

  /// The number of elements of an array with these extents. From 2^60 on, it throws ShapeError.
  [[nodiscard]] Index product() const;

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<Index, kMaxRank> values_{};
  int size_ = 0;
};

/// The strides, in elements, of a contiguous row-major array of this shape.
Dims row_major_strides(const Dims& shape);

/// A borrowed, strided array. Strides count elements, and may be zero or negative.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
  int device = kHost;

  /// `first` points to the element whose indices are all zero. Without `steps`, the view is
  /// row-major. Without `type`, the pointer's type decides.
  BasicView(Void* first, DType type, const Dims& extents, const Dims& steps)
      : data(first), dtype(type), shape(extents), strides(steps) {}

  BasicView(Void* first, DType type, const Dims& extents)
      : BasicView(first, type, extents, row_major_strides(extents)) {}

  template <Element T>
  BasicView(T* first, const Dims& extents, const Dims& steps)
      : BasicView(first, kDTypeOf<T>, extents, steps) {}

  template <Element T>
  BasicView(T* first, const Dims& extents) : BasicView(first, kDTypeOf<T>, extents) {}

  /// Converts a View to a ConstView.
  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  BasicView(const BasicView<Other>& other)  // NOLINT(google-explicit-constructor)
      : BasicView(other.data, other.dtype, other.shape, other.strides) {
    device = other.device;
  }

  /// The same view, declared to lie in the memory of a CUDA device. Nothing is copied.
  [[nodiscard]] BasicView on_cuda(int cuda_device = 0) const {
    BasicView view = *this;
    view.device = cuda_device;
    return view;
  }

  /// The number of axes.
  [[nodiscard]] int rank() const { return shape.size(); }

  /// The same memory with the last two axes swapped. A vector is its own transpose.
  [[nodiscard]] BasicView transposed() const {
    BasicView view = *this;
    if (rank() >= 2) {
      std::swap(view.shape[-1], view.shape[-2]);
      std::swap(view.strides[-1], view.strides[-2]);
    }
    return view;
  }
};

/// A view that may be written to.
using View = BasicView<void>;
/// A view that is only read.
using ConstView = BasicView<const void>;

/// Borrowed booleans on the host, one byte each. Any non-zero byte is true.
struct Flags {
  const std::uint8_t* data;
  Dims shape;
  Dims strides = row_major_strides(shape);
};

/// Borrowed 32-bit integers, on the host or on a CUDA device.
struct Integers {
  const std::int32_t* data;
  Dims shape;
  Dims strides = row_major_strides(shape);
  int device = kHost;
};

}  // namespace tilemul
