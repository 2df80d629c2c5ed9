#include "cpu/runtime/epilogue_writer.hpp"

#include "matrix/scalar.hpp"

namespace tilemul::cpu {

ConstMatrixRef EpilogueWriter::zeros() const {
  static constexpr double kZero64 = 0;
  static constexpr float kZero32 = 0;
  const void* zero = sum_ == DType::float64 ? static_cast<const void*>(&kZero64) : &kZero32;
  return {static_cast<const std::byte*>(zero), sum_, 0, 0};
}

void EpilogueWriter::fill_absent(BlockMask mask, Index first, const MatrixRef& to, Shape extent,
                                 double value) const {
  if (mask.is_whole()) return;
  if (to.row_stride == extent.cols * to.col_stride) extent = {1, extent.area()};
  for (Index row = 0; row < extent.rows; ++row) {
    const BlockMask own{mask.words, mask.first + first + row * extent.cols};
    if (to.dtype == sum_ && to.col_stride == 1) {
      for (Index col = 0; col < extent.cols; col += kWordBits) {
        const Index count = std::min(kWordBits, extent.cols - col);
        primitives_.fill_absent(to.at(row, col).data, own.run(col, count), static_cast<int>(count),
                                value);
      }
      continue;
    }
    visit_dtype(to.dtype, [&]<class T>(T) {
      T* elements = reinterpret_cast<T*>(to.at(row, 0).data);
      const T filler = convert<T>(value);
      for_each_absent(own, extent.cols, [&](Index col) { elements[col * to.col_stride] = filler; });
    });
  }
}

void EpilogueWriter::deliver(const ConstMatrixRef& sums, const MatrixRef& out, Shape extent,
                             const EpilogueArgs& epilogue) const {
  if (epilogue.is_identity()) return copy(sums, out, extent);
  for_each_patch(extent, [&](Index row, Index col, Shape patch) {
    // Each operand is used where it lies if it is contiguous there, and is otherwise made so.
    const auto contiguous = [&](const ConstMatrixRef& whole, Patch& memory) -> const std::byte* {
      const ConstMatrixRef part = whole.at(row, col);
      if (part.dtype == sum_ && (part.col_stride == 1 || patch.cols == 1) &&
          (part.row_stride == patch.cols || patch.rows == 1)) {
        return part.data;
      }
      copy(part, {memory.bytes, sum_, patch.cols, 1}, patch);
      return memory.bytes;
    };
    Patch result;
    Patch old;
    Patch bias;
    primitives_.apply_epilogue(
        {.sums = contiguous(sums, result),
         .old = epilogue.beta == 0 ? nullptr : contiguous(out.as_const(), old),
         .bias = epilogue.bias.data == nullptr ? nullptr : contiguous(epilogue.bias, bias),
         .out = result.bytes,
         .count = patch.area(),
         .alpha = epilogue.alpha,
         .beta = epilogue.beta,
         .activation = epilogue.activation});
    copy({result.bytes, sum_, patch.cols, 1}, out.at(row, col), patch);
  });
}

}  // namespace tilemul::cpu
