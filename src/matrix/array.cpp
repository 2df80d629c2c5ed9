#include "tilemul/array.hpp"

#include <cstring>
#include <new>

#include "matrix/support.hpp"
#include "support/pages.hpp"

namespace tilemul {

Index Dims::product() const {
  constexpr Index kMostElements = Index{1} << 60;
  Index count = 1;
  bool empty = false;
  for (const Index extent : *this) {
    if (extent < 0) fail<ShapeError>("shape ", *this, " has a negative extent");
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, extent, &count) || count >= kMostElements) {
      fail<ShapeError>("shape ", *this, " has more elements than any memory holds");
    }
  }
  return empty ? 0 : count;
}

Dims row_major_strides(const Dims& shape) {
  Dims strides = shape;
  Index stride = shape.product() == 0 ? 0 : 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Array Array::uninitialized(DType dtype, const Dims& shape) {
  check_float(dtype, "an array");
  const Index bytes = shape.product() * size_of(dtype);
  // Only large arrays are aligned to huge pages, since the C library reuses the memory of smaller
  // ones unless their alignment leaves gaps. A size of whole huge pages counts as a request for
  // them.
  const bool is_large = bytes >= 16 * kHugePage || (bytes > 0 && bytes % kHugePage == 0);
  const std::align_val_t alignment{static_cast<std::size_t>(is_large ? kHugePage : kCacheLine)};
  std::shared_ptr<void> owner(::operator new(bytes, alignment),
                              [alignment](void* memory) { ::operator delete(memory, alignment); });
  prefer_huge_pages(owner.get(), bytes);
  const View view(owner.get(), dtype, shape);
  return {std::move(owner), view};
}

Array Array::zeros(DType dtype, const Dims& shape) {
  Array array = uninitialized(dtype, shape);
  std::memset(array.view_.data, 0, shape.product() * size_of(dtype));
  return array;
}

void* Array::checked_data(DType dtype) const {
  if (dtype != view_.dtype) fail<DTypeError>("the array holds ", view_.dtype, ", not ", dtype);
  return view_.data;
}

}  // namespace tilemul
