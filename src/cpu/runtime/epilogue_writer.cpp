#include "cpu/runtime/epilogue_writer.hpp"

namespace tilemul::cpu {

ConstMatrixRef EpilogueWriter::zeros() const {
  static constexpr double kZero64 = 0;
  static constexpr float kZero32 = 0;
  const void* zero = sum_ == DType::float64 ? static_cast<const void*>(&kZero64) : &kZero32;
  return {static_cast<const std::byte*>(zero), sum_, 0, 0};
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
