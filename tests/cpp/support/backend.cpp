#include "support/backend.hpp"

namespace tilemul::test {

View Mirror::mirrored(const ConstView& view, bool is_writable) {
  auto* data = static_cast<std::byte*>(const_cast<void*>(view.data));  // NOLINT(*-const-cast)
  View there(data, view.dtype, view.shape, view.strides);
  if (!gpu_) return there;
  there.device = gpu_->device;
  if (view.shape.product() == 0) return there;
  Index before = 0;
  Index bytes = size_of(view.dtype);
  for (int axis = 0; axis < view.rank(); ++axis) {
    const Index reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    before += std::max<Index>(-reach, 0);
    bytes += std::abs(reach);
  }
  const std::pair key(data - before, bytes);
  if (!copies_.contains(key)) {
    // The copy ends where its allocation does, so that a sanitizer sees any access past it.
    const auto shift = static_cast<Index>(reinterpret_cast<std::uintptr_t>(key.first) % 16);
    const Array memory =
        Array::uninitialized_on_cuda(DType::float16, {(shift + bytes) / 2}, gpu_->device);
    std::byte* first = static_cast<std::byte*>(memory.view().data) + shift;
    copy_bytes(first, key.first, bytes);
    copies_.emplace(key, Copy{memory, first, bytes, false});
  }
  Copy& copy = copies_.at(key);
  copy.is_writable = copy.is_writable || is_writable;
  there.data = copy.first + before;
  return there;
}

View Mirror::operator()(const View& view) { return mirrored(view, true); }
ConstView Mirror::operator()(const ConstView& view) { return mirrored(view, false); }

BlockMatrix Mirror::operator()(const BlockMatrix& matrix) {
  const BlockMatrix stored(matrix.pattern(), (*this)(matrix.values()));
  return matrix.is_transposed() ? stored.transposed() : stored;
}

Epilogue Mirror::operator()(Epilogue epilogue) {
  epilogue.bias = (*this)(epilogue.bias);
  return epilogue;
}

Integers Mirror::operator()(Integers integers) {
  const ConstView there = (*this)(ConstView(static_cast<const void*>(integers.data), DType::float32,
                                            integers.shape, integers.strides));
  return {static_cast<const std::int32_t*>(there.data), there.shape, there.strides, there.device};
}

AttentionOptions Mirror::operator()(AttentionOptions options) {
  options.sequences = (*this)(options.sequences);
  if (options.blocks) options.blocks->lists = (*this)(options.blocks->lists);
  options.bias = (*this)(options.bias);
  if (auto* terms = options.mask ? std::get_if<ConstView>(&*options.mask) : nullptr)
    *terms = (*this)(*terms);
  return options;
}

void Mirror::copy_back() const {
  for (const auto& [key, copy] : copies_) {
    if (copy.is_writable) copy_bytes(key.first, copy.first, copy.bytes);
  }
}

BlockMatrix to_host(const BlockMatrix& matrix) {
  const ConstView& values = matrix.values();
  if (values.device == kHost) return matrix;
  const Array copy = Array::uninitialized(values.dtype, values.shape);
  copy_bytes(copy.view().data, values.data, values.shape.product() * size_of(values.dtype));
  const BlockMatrix stored(matrix.pattern(), copy);
  return matrix.is_transposed() ? stored.transposed() : stored;
}

}  // namespace tilemul::test
