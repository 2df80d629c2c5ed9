#include "cpu/store.hpp"

namespace tilemul::cpu {

ConstTile Store::zeros() const {
  static constexpr double kZero64 = 0;
  static constexpr float kZero32 = 0;
  const void* zero = sum_ == DType::float64 ? static_cast<const void*>(&kZero64) : &kZero32;
  return {static_cast<const std::byte*>(zero), sum_, 0, 0};
}

void Store::deliver(const ConstTile& sums, const Tile& out, Shape extent,
                    const Finish& finish) const {
  if (finish.is_identity()) return copy(sums, out, extent);
  for_each_patch(extent, [&](Index row, Index col, Shape patch) {
    // Each operand is used where it lies if it is contiguous there, and is otherwise made so.
    const auto contiguous = [&](const ConstTile& whole, Patch& memory) -> const std::byte* {
      const ConstTile tile = whole.at(row, col);
      if (tile.dtype == sum_ && (tile.col_stride == 1 || patch.cols == 1) &&
          (tile.row_stride == patch.cols || patch.rows == 1)) {
        return tile.data;
      }
      copy(tile, {memory.bytes, sum_, patch.cols, 1}, patch);
      return memory.bytes;
    };
    Patch result;
    Patch old;
    Patch bias;
    choice_.sums->finish(
        {.sums = contiguous(sums, result),
         .old = finish.beta == 0 ? nullptr : contiguous(out.as_const(), old),
         .bias = finish.bias.data == nullptr ? nullptr : contiguous(finish.bias, bias),
         .out = result.bytes,
         .count = patch.area(),
         .alpha = finish.alpha,
         .beta = finish.beta,
         .activation = finish.activation});
    copy({result.bytes, sum_, patch.cols, 1}, out.at(row, col), patch);
  });
}

}  // namespace tilemul::cpu
