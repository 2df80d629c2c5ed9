#include "cpu/values.hpp"

#include <cstring>

#include "plan/kernel_limits.hpp"

namespace tilemul::cpu {

ValueFeed::ValueFeed(const Frame& frame, const Tiling& tiling, const KernelChoice& choice)
    : frame_(frame),
      choice_(choice),
      stored_(frame.by_columns ? frame.block.transposed() : frame.block),
      dtype_(tiling.pairs || (tiling.vector_path && stored_.area() > 1) ? frame.dtype
                                                                        : sum_type(frame.dtype)),
      vector_path_(tiling.vector_path),
      pairs_(tiling.pairs),
      turns_(tiling.pairs && frame.by_columns && choice.has_matrix_registers),
      split_pair_(tiling.pairs && frame.shape.cols % 2 != 0) {}

bool ValueFeed::is_contiguous(const ConstTile& block) const {
  return (stored_.cols == 1 || block.col_stride == 1) &&
         (stored_.rows == 1 || block.row_stride == stored_.cols);
}

bool ValueFeed::is_readable(const ConstTile& values, Index stride, bool in_order) const {
  if (values.dtype != dtype_) return false;
  // The kernels for the smallest blocks walk straight through the values.
  if (stored_.area() == 1 || (!vector_path_ && !pairs_ && stored_.rows == stored_.cols &&
                              stored_.rows <= kLargestSmallSide)) {
    return in_order && is_contiguous(values) && stride == stored_.area();
  }
  if (pairs_) return !frame_.by_columns && !split_pair_ && values.col_stride == 1;
  return !vector_path_ || is_contiguous(values);
}

void ValueFeed::pack(const ConstTile& values, Index stride, const Layout& layout, const Step& step,
                     std::byte* to) const {
  const Index* places = layout.places.data() + step.blocks.begin;
  const Index count = step.blocks.size();
  const Index area = stored_.area();
  const bool interleaves = pairs_ && frame_.by_columns;
  if (is_contiguous(values) && !interleaves) {
    choice_.kernels->gather({values.data, values.dtype, stride, 1}, places, {to, dtype_, area, 1},
                            count, area);
  } else {
    for (Index i = 0; i < count; ++i) {
      const Tile block{to + i * block_bytes(), dtype_, turns_ ? 1 : stored_.cols,
                       turns_ ? stored_.rows / 2 : 1};
      (interleaves ? choice_.pairs->pack_pairs : choice_.kernels->copy)(
          values.shifted(places[i] * stride), block, stored_.rows, stored_.cols);
    }
  }
  if (!split_pair_) return;

  const Index padding = frame_.shape.cols % frame_.block.cols;
  for (Index i = 0; i < count; ++i) {
    if (step.origin + layout.inputs[step.first_input + i] != frame_.grid.cols - 1) continue;
    for (Index row = 0; row < frame_.block.rows; ++row) {
      const Index element = interleaves && !turns_ ? (padding - 1) * stored_.cols + 2 * row + 1
                                                   : row * frame_.block.cols + padding;
      std::memset(to + (i * area + element) * sizeof(BFloat16), 0, sizeof(BFloat16));
    }
  }
}

void ValueFeed::unpack(const std::byte* packed, const Tile& block) const {
  if (turns_)
    return choice_.kernels->copy({packed, dtype_, 1, stored_.rows}, block, stored_.rows,
                                 stored_.cols);
  const Index ways = pairs_ && frame_.by_columns ? 2 : 1;
  const ConstTile from{packed, dtype_, ways * stored_.cols, ways};
  const Tile to{block.data, block.dtype, ways * block.row_stride, block.col_stride};
  for (Index row = 0; row < ways; ++row) {
    choice_.kernels->copy(from.shifted(row), to.shifted(row * block.row_stride),
                          stored_.rows / ways, stored_.cols);
  }
}

void ValueFeed::set_strides(ProductJob& job, const ConstTile& block, Index stride) const {
  const Index bytes = size_of(dtype_);
  const ConstTile turned = frame_.by_columns ? block.transposed() : block;
  job.values = block.data;
  job.values_dtype = dtype_;
  job.block_stride = stride * bytes;
  job.row_stride = turned.row_stride * bytes * (pairs_ && frame_.by_columns ? 2 : 1);
  job.depth_stride = turned.col_stride * bytes * (pairs_ ? 2 : 1);
}

void ValueFeed::use_packed(ProductJob& job, const std::byte* packed) const {
  set_strides(job, {packed, dtype_, stored_.cols, 1}, stored_.area());
  job.places = nullptr;
  if (!turns_) return;
  job.row_stride = frame_.block.cols * size_of(dtype_);
  job.depth_stride = 2 * size_of(dtype_);
}

void ValueFeed::use_live(ProductJob& job, const ConstTile& values, Index stride,
                         const Layout& layout, const Step& step, std::byte* scratch) const {
  if (step.blocks.size() == 0 || !is_readable(values, stride, step.in_order)) {
    pack(values, stride, layout, step, scratch);
    return use_packed(job, scratch);
  }
  const Index* places = layout.places.data() + step.blocks.begin;
  // An axis of one element may carry any stride, and the vector kernels go by the strides.
  const ConstTile block =
      is_contiguous(values) ? ConstTile{values.data, dtype_, stored_.cols, 1} : values;
  set_strides(job, step.in_order ? block.shifted(step.first_place * stride) : block, stride);
  job.places = step.in_order ? nullptr : places;
}

}  // namespace tilemul::cpu
